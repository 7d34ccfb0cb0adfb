# A CPU head on Google Cloud, and spot GPU workers that come and go with the work. See docs/clusters.md.
#
#   ray up clusters/gcp.yaml
#
# Change the lines marked EDIT first.
cluster_name: earl-ray
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: YOUR-PROJECT       # EDIT
  region: us-central1            # EDIT
  availability_zone: us-central1-a

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}          # it schedules and stores, and never trains
    node_config:
      machineType: n2-standard-4
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            # torch needs NVIDIA driver 580 or later. If Google has retired this family, this lists the current ones:
            #   gcloud compute images list --project deeplearning-platform-release --no-standard-images
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}  # must match the machine type
    node_config:
      machineType: g2-standard-4 # comes with one L4; a V100 or P100 is too old for torch
      disks: *disk
      metadata:
        items:
          - {key: install-nvidia-driver, value: "True"}
      scheduling:
        - {provisioningModel: SPOT, instanceTerminationAction: DELETE, onHostMaintenance: TERMINATE}

# `ray up` runs in the checkout, and copies these to every node. Add any other folder that your searches need.
# Not the whole checkout: Ray reads every file under a mount to hash it, also in .venv and whatever rsync leaves out.
file_mounts:
  ~/project/earl_ray: earl_ray
  ~/project/searches: searches
  ~/project/clusters: clusters
  ~/project/pyproject.toml: pyproject.toml
  ~/project/README.md: README.md
  ~/project/LICENSE: LICENSE
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - bash ~/project/clusters/install.sh
head_setup_commands:
  - ~/project/.venv/bin/pip install google-api-python-client cryptography
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # EDIT the bucket, which must exist. Stores go under it, and so outlive the cluster.
  - >-
    cd ~/project && ulimit -n 65536 &&
    EARL_RAY_STORES=gs://YOUR-BUCKET/earl_ray
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
