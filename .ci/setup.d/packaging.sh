#!/usr/bin/env bash
# What tests/packaging and tests/install need: checkers, shells, and a second Python.
set -euo pipefail
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    lintian man-db zsh fish git procps systemd

# Debian 12 has only 3.11. This one must be where ordinary users can run it.
python=/var/cache/schedd-tests/python3.13
if [ ! -x /usr/bin/python3.13 ] && [ ! -x "$python/bin/python3.13" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "The tests on Python 3.13 need /usr/bin/python3.13, or micromamba to fetch one." >&2
        exit
    fi
    umask 022
    micromamba create --yes --quiet --always-copy --prefix "$python" -c conda-forge python=3.13
    chown -hR root:root "$python"
    chmod -R go-w,a+rX "$python"
fi
