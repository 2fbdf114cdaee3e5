# From the repository's root:
#   docker build --tag adflow --file workflows/Dockerfile .
#   apptainer build adflow.sif docker-daemon:adflow:latest
FROM python:3.11-slim

RUN apt-get update && apt-get install -y --no-install-recommends graphviz && rm -rf /var/lib/apt/lists/*

COPY setup.cfg pyproject.toml README.md LICENSE .ci/constraints.txt /source/
COPY adflow /source/adflow/
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source

# Apptainer runs as its caller and mounts their home, whose Python packages must not replace these.
ENV HOME=/nonexistent PYTHONNOUSERSITE=1
USER 65534:65534
ENTRYPOINT ["adflow"]
