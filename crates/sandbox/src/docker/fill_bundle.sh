# Copies Git, Bash and the agent CLIs from the default run image into the bundle's volume.
set -eu
bundle=$1
cd "$bundle"
# Another server may be filling the same volume.
exec 9<.
flock 9
[ ! -e complete ] || exit 0
find . -mindepth 1 -delete
mkdir bin lib

cp -a /opt/codex /opt/copilot /usr/lib/git-core .
cp -a /usr/share/git-core/templates git-templates
cp -L /etc/ssl/certs/ca-certificates.crt .
cp /usr/bin/bash /usr/bin/git-lfs /usr/bin/rg bin/

# These programs get their own loader and libraries, so that the image's C library does not matter.
loader=$(patchelf --print-interpreter bin/bash)
cp -L "$loader" lib/
find bin git-core -type f | while read -r program; do
    patchelf --print-interpreter "$program" >/dev/null 2>&1 || continue
    ldd "$program" | awk '$2 == "=>" {print $3}' | xargs -r cp -Ln -t lib
    # Patching breaks Go programs, so Git LFS is started through the loader instead.
    [ "$program" != bin/git-lfs ] || continue
    patchelf --set-interpreter "$bundle/lib/${loader##*/}" "$program"
    patchelf --force-rpath --set-rpath "$bundle/lib" "$program"
done

wrap() {
    printf '#!/bin/sh\n%s "$@"\n' "$2" >"bin/$1"
    chmod +x "bin/$1"
}
mv bin/git-lfs lib/
wrap git-lfs "exec $bundle/lib/${loader##*/} --library-path $bundle/lib $bundle/lib/git-lfs"
wrap git "GIT_EXEC_PATH=$bundle/git-core GIT_TEMPLATE_DIR=$bundle/git-templates exec $bundle/git-core/git"
cp /usr/local/bin/copilot lib/
wrap copilot "COPILOT_CACHE_HOME=$bundle/copilot exec $bundle/lib/copilot"
ln -s ../codex/bin/codex bin/
cp /usr/local/bin/claude bin/

# Each job reads this file. The image's own programs and certificate authorities come first.
cat >environment <<END
export PATH="\$PATH:$bundle/bin"
if [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then
    authorities=/etc/pki/tls/certs/ca-bundle.crt
    [ -s \$authorities ] || authorities=$bundle/ca-certificates.crt
    export SSL_CERT_FILE="\${SSL_CERT_FILE:-\$authorities}" GIT_SSL_CAINFO="\${GIT_SSL_CAINFO:-\$authorities}"
fi
END
chmod -R a+rX .
sync -f .
: >complete
