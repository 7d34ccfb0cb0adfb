# Your own Linux machines, reached over SSH. See docs/clusters.md.
#
#   ray up clusters/ssh.yaml
#
# Change the lines marked EDIT first. Ray's traffic between the machines is not encrypted: use a private network.
cluster_name: earl-ray
auth_mode: token

provider:
  type: local
  head_ip: YOUR-HEAD                             # EDIT
  worker_ips: [YOUR-WORKER-1, YOUR-WORKER-2]     # EDIT

auth:
  ssh_user: YOUR-USER                            # EDIT
  ssh_private_key: ~/.ssh/id_ed25519             # EDIT; it is copied to the head, which starts the workers

# Both are the number of worker_ips, so that all machines stay in the cluster.
min_workers: 2
max_workers: 2

# `ray up` runs in the checkout, and copies it to every node.
file_mounts:
  ~/project: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]   # leaves out .venv, results and data

setup_commands:
  - bash ~/project/clusters/install.sh

head_start_ray_commands:
  - ray stop
  # Stores go under ~/earl_ray on the head, which the next `ray up` leaves alone.
  - >-
    cd ~/project &&
    EARL_RAY_STORES=~/earl_ray
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
