#!/usr/bin/env bash
# What tests/web needs: a browser, nginx and promtool. The tests start their own nginx, so Debian's
# service stays off.
set -euo pipefail
folder=$(mktemp -d)
policy=/usr/sbin/policy-rc.d
if [ -e "$policy" ]; then
    trap 'rm -rf "$folder"' EXIT
else
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
    trap 'rm -rf "$folder" "$policy"' EXIT
fi
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    chromium fonts-dejavu-core nginx openssl

# Debian 12 has promtool only in the server's package, and installing that would start the server.
if ! command -v promtool >/dev/null; then
    chown _apt "$folder"
    (cd "$folder" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
    install "$folder/usr/bin/promtool" /usr/local/bin/promtool
fi
