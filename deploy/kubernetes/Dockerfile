# From the top of the repository: docker build -f deploy/kubernetes/Dockerfile -t distnoise:local .
FROM python:3.11-slim
COPY pyproject.toml README.md /src/
COPY distnoise /src/distnoise
RUN pip install --no-cache-dir "/src[s3]" && rm -r /src
ENV NUMBA_CACHE_DIR=/tmp/numba
USER 10001
WORKDIR /tmp
