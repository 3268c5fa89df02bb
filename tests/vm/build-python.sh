#!/usr/bin/env bash
# Writes root.tar, a Debian 13 with Python 3.13 and pip, into the folder given. Needs root.
set -euo pipefail
out=$1
tree=$out/tree
umask 022

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
debootstrap --variant=minbase --include=python3-pip,tzdata trixie "$tree" ${mirror:+"$mirror"}
rm -r "$tree"/usr/lib/python3.13/EXTERNALLY-MANAGED "$tree"/usr/share/{doc,locale,man} \
    "$tree"/var/cache/apt "$tree"/var/lib/apt/lists
tar --create --one-file-system --file "$out/root.tar" --directory "$tree" .
rm -rf --one-file-system "$tree"
chmod -R a+rX "$out"
