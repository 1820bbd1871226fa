# Add to compose.yaml for an NVIDIA GPU: docker compose -f compose.yaml -f compose.gpu.yaml up -d
services:
  retinad:
    build:
      args:
        EXTRAS: "[gpu]"
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
