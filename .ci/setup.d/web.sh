#!/usr/bin/env bash
# What tests/web needs: a browser, and promtool.
set -euo pipefail
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    chromium fonts-dejavu-core

# Debian 12 has promtool only in the server's package, and installing that would start the server.
if ! command -v promtool >/dev/null; then
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    chown _apt "$folder"
    (cd "$folder" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
    install "$folder/usr/bin/promtool" /usr/local/bin/promtool
fi
