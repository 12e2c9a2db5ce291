# From the repository's root: docker build -f deploy/sites/Dockerfile -t distnoise-sites .
FROM python:3.11-slim

COPY pyproject.toml README.md /src/
COPY distnoise /src/distnoise
# Sites and the coordinator start only on a version of distributed that their guards were tested with.
RUN pip install --no-cache-dir "/src[sites]" && rm -r /src \
    && install -d -m 1777 /var/cache/distnoise

ENV XDG_CACHE_HOME=/var/cache/distnoise
WORKDIR /srv
USER 65534:65534
ENTRYPOINT ["distnoise"]
