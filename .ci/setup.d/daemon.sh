#!/usr/bin/env bash
# What the tests of mounts that never answer need.
set -euo pipefail
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 fuse3
