# The image for kuberay.yaml. From the checkout:  docker build -f clusters/Dockerfile -t YOUR-REGISTRY/earl-ray .
FROM python:3.12-slim
# KubeRay's probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -r /var/lib/apt/lists
WORKDIR /project
COPY pyproject.toml README.md LICENSE ./
COPY earl_ray earl_ray
COPY searches searches
RUN pip install --no-cache-dir . ray==2.61.0
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
