#!/usr/bin/env bash
# What tests/cluster needs. The tests start their own servers, so Debian's services stay off.
set -euo pipefail
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
    trap 'rm -f "$policy"' EXIT
fi
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    redis-server redis-sentinel nodejs openssl
