#!/bin/sh
# Installs the `zeroshot` binary from this script's directory, and its skills for coding agents.
set -eu

usage="usage: install.sh [--prefix DIR] [--no-skills]

  --prefix DIR  install DIR/bin/zeroshot [default: ~/.local]
  --no-skills   do not run \`zeroshot skills install\`"
exit_with_usage() {
    echo "$usage" >&2
    exit 1
}

prefix=
skills=yes
while [ $# -gt 0 ]; do
    case $1 in
        --prefix) [ -n "${2:-}" ] || exit_with_usage; prefix=$2; shift ;;
        --no-skills) skills= ;;
        -h | --help) echo "$usage"; exit ;;
        *) exit_with_usage ;;
    esac
    shift
done

bin_directory=${prefix:-$HOME/.local}/bin
mkdir -p "$bin_directory"
bin_directory=$(CDPATH='' cd "$bin_directory" && pwd)

# Copy to a temporary file and rename it. A running binary cannot be overwritten in place, and an
# interrupted copy must not leave a partial binary.
staged=$(mktemp "$bin_directory/.zeroshot.XXXXXX")
trap 'rm -f "$staged"' EXIT
cp "$(dirname "$0")/zeroshot" "$staged"
chmod 755 "$staged"
# Run the new binary first, so that a working one is kept if the new one cannot run on this machine,
# for example because glibc is too old.
version=$("$staged" --version)
mv -f "$staged" "$bin_directory/zeroshot"
echo "Installed $version as $bin_directory/zeroshot."

case :$PATH: in
    *:"$bin_directory":* | *:"$bin_directory"/:*) ;;
    *) echo "$bin_directory is not on your PATH. Add it with: export PATH=\"$bin_directory:\$PATH\"" ;;
esac

if [ -n "$skills" ] && [ -n "${SUDO_USER:-}" ] && [ "$(id -u)" = 0 ]; then
    echo "Under sudo, no skills are installed. As yourself, run: zeroshot skills install"
elif [ -n "$skills" ]; then
    "$bin_directory/zeroshot" --text skills install
fi
