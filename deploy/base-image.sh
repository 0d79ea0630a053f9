#!/bin/sh
# Builds a Debian base image on a machine that cannot reach an image registry. It needs root,
# debootstrap and a Debian mirror.
#
#   deploy/base-image.sh [TAG [MIRROR_URL]]
#
# The default tag is `zeroshot-base`. If that image exists, a target builds its run image on it.
set -eu

tag=${1:-zeroshot-base}
mirror=${2:-http://deb.debian.org/debian}

command -v debootstrap >/dev/null || {
    echo "debootstrap is missing: install it with 'apt-get install debootstrap', and run this as root" >&2
    exit 1
}

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=ca-certificates bookworm "$root" "$mirror"

# Copy the host's certificate authorities, because a network without a registry usually has mirrors
# whose certificates come from a private authority.
if [ -d /usr/local/share/ca-certificates ]; then
    cp -RL /usr/local/share/ca-certificates/. "$root/usr/local/share/ca-certificates/"
    chroot "$root" update-ca-certificates
fi

chroot "$root" apt-get clean
tar -C "$root" -c . | docker import - "$tag"
