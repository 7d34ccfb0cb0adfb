# The image for kuberay.yaml. From the checkout:
#
#   docker build --platform linux/amd64 -f clusters/Dockerfile -t YOUR-REGISTRY/earl-ray .
FROM python:3.12-slim
# KubeRay's probes call wget, and torch's Triton kernels are compiled on first use.
RUN apt-get update && apt-get install --yes --no-install-recommends wget gcc libc6-dev && rm -r /var/lib/apt/lists
WORKDIR /project
COPY pyproject.toml README.md LICENSE ./
COPY earl_ray earl_ray
COPY searches searches
# This torch is built for CUDA 13, which needs NVIDIA driver 580 or later on the nodes.
RUN pip install --no-cache-dir . ray==2.61.0 'torch==2.14.*'
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Google Kubernetes Engine mounts the driver here, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=/usr/local/nvidia/bin:$PATH
