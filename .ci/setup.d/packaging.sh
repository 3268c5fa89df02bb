#!/usr/bin/env bash
# What tests/packaging and tests/install need: checkers, shells, and newer Pythons.
set -euo pipefail
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    lintian man-db zsh fish git procps systemd

# Debian 12 has only 3.11. These must be where ordinary users can run them.
umask 022
for version in 3.13 3.14; do
    prefix=/var/cache/schedd-tests/python$version
    if [ -x "/usr/bin/python$version" ] || [ -x "$prefix/bin/python$version" ]; then
        continue
    fi
    if ! command -v micromamba >/dev/null; then
        echo "Some tests need /usr/bin/python$version, or micromamba to fetch one." >&2
        continue
    fi
    micromamba create --yes --quiet --always-copy --prefix "$prefix" -c conda-forge "python=$version"
    chown -hR root:root "$prefix"
    chmod -R go-w,a+rX "$prefix"
done
