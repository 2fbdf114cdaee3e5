# From the repository's root:
#   docker build --tag adflow --file workflows/Dockerfile .
# For a GPU, add --build-arg TORCH_BUILD=cu130, or cu126 for a V100 or P100.
#   apptainer build adflow.sif docker-daemon:adflow:latest
FROM python:3.11-slim

# PyTorch comes first, in its small build for the CPU. The default one brings gigabytes of CUDA.
ARG TORCH_BUILD=cpu
COPY .ci/constraints.txt /source/
RUN pip install --no-cache-dir --constraint /source/constraints.txt --index-url https://download.pytorch.org/whl/$TORCH_BUILD torch

COPY setup.cfg pyproject.toml README.md LICENSE /source/
COPY adflow /source/adflow/
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source

# Under Docker, any user must be able to write to HOME, where downloaded weights are kept.
# Apptainer keeps its caller's HOME instead, whose Python packages must not replace these.
ENV HOME=/tmp PYTHONNOUSERSITE=1
USER 65534:65534
ENTRYPOINT ["adflow"]
