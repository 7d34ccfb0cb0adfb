# A CPU head on AWS, and spot GPU workers that come and go with the work. See docs/clusters.md.
#
#   ray up clusters/aws.yaml
#
# Change the lines marked EDIT first.
cluster_name: earl-ray
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2              # EDIT
  cache_stopped_nodes: false     # spot instances cannot be stopped, only ended

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}          # it schedules and stores, and never trains
    node_config:
      InstanceType: m6i.xlarge
      # EDIT to your region's latest "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)". torch needs
      # NVIDIA driver 580 or later, which the image that Ray would pick lacks. This prints the id:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
      #     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image YOUR-AMI
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}  # must match the instance type
    node_config:
      InstanceType: g5.xlarge    # one A10G; the V100 of p3 is too old for torch
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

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
  - ~/project/.venv/bin/pip install boto3
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # EDIT the bucket, which must exist. Stores go under it, and so outlive the cluster.
  - >-
    cd ~/project && ulimit -n 65536 &&
    EARL_RAY_STORES=s3://YOUR-BUCKET/earl_ray
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
