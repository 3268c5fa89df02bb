#!/usr/bin/env bash
# What tests/postgres.py needs. The tests start their own servers, so Debian's cluster is not made.
set -euo pipefail
policy=/usr/sbin/policy-rc.d
setting=/etc/postgresql-common/createcluster.d/schedd-tests.conf
temporary=("$setting")
trap 'rm -f "${temporary[@]}"' EXIT
mkdir -p "${setting%/*}"
echo 'create_main_cluster = false' >"$setting"
if [ ! -e "$policy" ]; then
    temporary+=("$policy")
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
fi
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 postgresql
