# From the repository's root:
#   docker build -f deploy/docker/Dockerfile -t retinad .
#   docker build -f deploy/docker/Dockerfile -t retinad:gpu --build-arg EXTRAS='[gpu]' .
# The gpu extra brings the CUDA libraries, so both images have the same base. Run the second with --gpus all.
FROM python:3.12-slim

ARG EXTRAS=""
COPY pyproject.toml README.md LICENSE /src/
COPY retinad /src/retinad
RUN pip install --no-cache-dir "/src${EXTRAS}" && rm -r /src \
    && useradd --uid 1000 retinad && install -d -o retinad /data /var/cache/retinad
COPY deploy/docker/config.toml /etc/retinad/config.toml

USER retinad
ENV NUMBA_CACHE_DIR=/var/cache/retinad NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /data /var/cache/retinad
EXPOSE 5555 9410
HEALTHCHECK --start-period=120s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9410/healthz')"]
ENTRYPOINT ["retinad"]
CMD ["run", "--config", "/etc/retinad/config.toml"]
