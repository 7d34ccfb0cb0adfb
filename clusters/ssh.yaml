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
  worker_ips: [YOUR-WORKER-1, YOUR-WORKER-2]     # EDIT; all of them are started, and stay

auth:
  ssh_user: YOUR-USER                            # EDIT
  ssh_private_key: ~/.ssh/id_ed25519             # EDIT; it is copied to the head, which starts the workers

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

head_start_ray_commands:
  - ray stop
  # Stores go under ~/earl_ray on the head, which the next `ray up` leaves alone.
  # Autoscaler v2 counts the head as one of the workers, and so would leave a machine unused.
  # Ray's workers run at nice 15 by default, where any busy process on a shared machine starves them.
  - >-
    cd ~/project &&
    EARL_RAY_STORES=~/earl_ray RAY_enable_autoscaler_v2=0 RAY_worker_niceness=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379
