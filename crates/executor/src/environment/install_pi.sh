# Runs the `setup` hook in its arguments. Then installs Pi, if the image has a Node.js that runs it.
"$@"
command -v pi >/dev/null && exit
is_recent='const [major, minor] = process.versions.node.split(".").map(Number);
    process.exit(major > 22 || (major === 22 && minor >= 19) ? 0 : 1)'
if command -v npm >/dev/null && node -e "$is_recent"; then
    npm install --global --no-audit --no-fund @earendil-works/pi-coding-agent@1.11.0
else
    echo "Pi is not installed, because it needs npm and Node.js 22.19 or later."
fi
