#!/bin/sh
# Makes a Debian base image without an image registry. Needs root, debootstrap and a Debian mirror.
#
#   deploy/base-image.sh [TAG [MIRROR]]
#
# A target builds its run image on `zeroshot-base`, the default tag, when that image exists.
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

# A network with no registry usually has mirrors that are signed by an authority of its own.
if [ -d /usr/local/share/ca-certificates ]; then
    cp -RL /usr/local/share/ca-certificates/. "$root/usr/local/share/ca-certificates/"
    chroot "$root" update-ca-certificates
fi

chroot "$root" apt-get clean
tar -C "$root" -c . | docker import - "$tag"
