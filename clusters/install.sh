#!/usr/bin/env bash
# Installs the project on a node of a cluster that `ray up` starts, and puts its python and ray on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

# Ray refuses a node whose Python differs even in its last digit, so none uses its image's. uv fetches it.
if [ ! -x .venv/bin/pip ]; then
  python3 -m pip install --quiet --target .venv-tools uv
  .venv-tools/bin/uv venv --seed --python 3.12.11 .venv
  rm -r .venv-tools
fi
# And the same Ray, also on a spot node that starts after a new release. A later torch may need a later NVIDIA
# driver than the images have.
.venv/bin/pip install --quiet --editable . ray==2.61.0 'torch==2.14.*'

line="export PATH=\"$PWD/.venv/bin:\$PATH\""
grep -qxF "$line" ~/.bashrc || echo "$line" >> ~/.bashrc
