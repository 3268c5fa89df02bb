#!/usr/bin/env bash
# Writes kernel, initrd and root.img, a small Debian 12, into the folder given. Needs root.
# Further arguments are packages to add.
set -euo pipefail
out=$1
tree=$out/tree
export DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8
umask 022

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
debootstrap --variant=minbase bookworm "$tree" ${mirror:+"$mirror"}

apt-config dump | sed -n '/^Acquire::http.*Proxy/Ip' >"$tree/etc/apt/apt.conf.d/proxy"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$tree/usr/sbin/policy-rc.d"
chroot "$tree" apt-get update -qq
chroot "$tree" apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    "linux-image-cloud-$(dpkg --print-architecture)" systemd-sysv udev dbus dbus-user-session \
    libpam-systemd python3 python3-venv tzdata ca-certificates sudo cron man-db procps curl zstd \
    logrotate "${@:2}"
chroot "$tree" apt-get clean
rm -r "$tree/usr/sbin/policy-rc.d" "$tree"/var/lib/apt/lists/* "$tree/var/lib/man-db/auto-update"

chroot "$tree" useradd --create-home --shell /bin/bash --groups users alice
echo testvm >"$tree/etc/hostname"
echo '127.0.0.1 localhost testvm' >"$tree/etc/hosts"
echo 'LABEL=schedd /opt/schedd ext4 nofail 0 0' >"$tree/etc/fstab"

install -D "$(dirname "$0")/agent.py" "$tree/usr/local/lib/agent.py"
cat >"$tree/etc/systemd/system/agent.service" <<'UNIT'
[Unit]
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/bin/python3 /usr/local/lib/agent.py
Restart=always
RestartSec=1
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
UNIT
# Emulation on a busy host is slow enough to run into the default time limits.
mkdir -p "$tree/etc/systemd/system.conf.d"
printf '[Manager]\nDefaultTimeoutStartSec=600\nDefaultDeviceTimeoutSec=600\n' \
    >"$tree/etc/systemd/system.conf.d/slow.conf"
chroot "$tree" systemctl enable agent
chroot "$tree" systemctl disable cron
chroot "$tree" systemctl mask getty.target apt-daily.timer apt-daily-upgrade.timer man-db.timer \
    dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer logrotate.timer

cp "$tree"/boot/vmlinuz-* "$out/kernel"
cp "$tree"/boot/initrd.img-* "$out/initrd"
mke2fs -q -t ext4 -d "$tree" "$out/root.img" 3G
rm -rf --one-file-system "$tree"
chmod -R a+rX "$out"
