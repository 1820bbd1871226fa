# GRAFANA_PASSWORD=... docker compose -f deploy/docker/compose.yaml up -d
name: retinad

services:
  retinad:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    ports: ["127.0.0.1:5555:5555", "127.0.0.1:9410:9410"]
    volumes:
      - scans:/data
      - kernels:/var/cache/retinad
      - ./config.toml:/etc/retinad/config.toml:ro
    init: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./targets.yml:/etc/prometheus/targets.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    # Only Grafana's own start needs the password, so `logs` and `down` work without it.
    entrypoint: ["/bin/sh", "-c", ': "$${GF_SECURITY_ADMIN_PASSWORD:?set GRAFANA_PASSWORD}" && exec /run.sh']
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

volumes:
  scans:
  kernels:
  metrics:
