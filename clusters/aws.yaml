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
      # EDIT to your region's "Deep Learning Base OSS Nvidia Driver GPU AMI" for Ubuntu 22.04 or later.
      # The image that Ray would pick is too old for torch.
      ImageId: &image YOUR-AMI
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}  # must match the instance type
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# `ray up` runs in the checkout, and copies it to every node.
file_mounts:
  ~/project: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]   # leaves out .venv, results and data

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
