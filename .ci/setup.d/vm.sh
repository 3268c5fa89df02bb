#!/usr/bin/env bash
# What tests/vm needs to build and boot its virtual machine.
set -euo pipefail
case $(uname -m) in
    aarch64) qemu=qemu-system-arm ;;
    *) qemu=qemu-system-x86 ;;
esac
apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    "$qemu" qemu-utils debootstrap e2fsprogs
