# From the top of the checkout: docker build -f deploy/Dockerfile -t tercet .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
ARG EXTRAS=mpich,formats,aws
RUN python -m venv /opt/tercet && /opt/tercet/bin/pip install --no-cache-dir ".[$EXTRAS]"

FROM python:3.11-slim-bookworm
# Process 1 ignores signals that it has no handler for, so tini takes that place.
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /data tercet
COPY --from=build /opt/tercet /opt/tercet
# numba compiles for the processor that it runs on, so its cache belongs on the volume and not in the image.
ENV PATH=/opt/tercet/bin:$PATH NUMBA_CACHE_DIR=/data/kernels
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["tini", "--", "tercet"]
CMD ["--help"]
