#!/usr/bin/env bash
# A cluster on this machine alone, reachable from this machine alone. It runs until Ctrl-C.
#
#   clusters/local.sh [OPTIONS OF ray start]
#
# Then, in another terminal:
#
#   export RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265 RAY_AUTH_MODE=token
#   ray job submit -- python -m earl_ray.sweep searches/buffer_sizes.yaml
set -euo pipefail

# Jobs start in the folder where the head did, with its python.
cd "$(dirname "$0")/.."
export PATH="$PWD/.venv/bin:$PATH"

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Despite its name, this gives the node a loopback address on Linux too.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
loopback=$([ "$(uname)" = Darwin ] && echo lo0 || echo lo)
export GLOO_SOCKET_IFNAME=$loopback NCCL_SOCKET_IFNAME=$loopback
# Ray runs its workers at nice 15, where any busy process starves them.
export RAY_worker_niceness=0
# A long TMPDIR leaves no room for the paths of Ray's sockets.
temporary=${TMPDIR:-/tmp}
[ "${#temporary}" -le 28 ] || export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}
ray get-auth-token --generate > /dev/null

# Without this file, the head asks the cloud metadata addresses where it runs.
if [ ! -e ~/ray_bootstrap_config.yaml ]; then
  echo 'provider: {type: local}' > ~/ray_bootstrap_config.yaml
  trap 'rm -f ~/ray_bootstrap_config.yaml' EXIT
fi

ray start --head --block --dashboard-host=127.0.0.1 "$@"
