# Runs a test command so that its runner leaves reports in SUPPORT/reports.
#
#     sh launch.sh SUPPORT COMMAND...

support=$1
shift
pwd -P >"$support/directory"

while IFS= read -r path; do
    if [ -e "$path" ] || [ -L "$path" ]; then rm -rf -- "$path"; fi
done <"$support/stale"
if [ -d "$support/added" ]; then cp -R "$support/added/." . || exit; fi

# A program that is not installed gets no shim, so that scripts which look for it are not misled.
for shim in "$support"/shims/*; do
    if command -v "${shim##*/}" >/dev/null; then PATH=$shim:$PATH; fi
done
for script in "$support"/runners/*/setup.sh; do . "$script"; done

"$@" 9>&-
status=$?

for script in "$support"/runners/*/finish.sh; do . "$script"; done
count=0
while read -r runner path; do
    count=$((count + 1))
    if [ -d "$path" ]; then cp -R -- "$path" "$support/reports/$runner/$count"; fi
done <"$support/collected"
exit $status
