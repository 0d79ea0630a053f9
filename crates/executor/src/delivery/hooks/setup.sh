# Makes a fresh copy of the work look to the user's hooks like their own clone, on the run's branch.
# One of the other scripts follows this one. The arguments begin with that branch and its commit.
#
# Hooks write to stderr, as under Git. The answer goes to stdout, which is kept as descriptor 3.
set -euo pipefail
exec 3>&1 >&2
branch=$1 head=$2
shift 2
saved=.git/zeroshot
REFUSED=3

# Runs Git without any hooks of its own.
plain_git() { git -c core.hooksPath=/dev/null "$@"; }

# Runs a hook, if the user has it.
run_hook() {
    local name=$1
    shift
    grep -qx -- "$name" "$saved/names" || return 0
    PATH=$(git --exec-path):$PATH "$hooks/$name" "$@" 3>&-
}

# Ends the script, and answers with the name of the hook that refused.
refuse() {
    echo "$1" >&3
    exit $REFUSED
}

is_same_file() {
    if [ -L "$1" ] || [ -L "$2" ]; then
        [ "$(readlink -- "$1")" = "$(readlink -- "$2")" ]
    else
        [ -f "$2" ] && cmp -s -- "$1" "$2" && { [ -x "$2" ] || [ ! -x "$1" ]; }
    fi
}

# Puts the saved hooks in place of the work's versions, unnoticed by Git.
install_hooks() {
    local file path
    while IFS= read -r -d '' file; do
        path=./${file#"$saved/files/"}
        is_same_file "$file" "$path" && continue
        mkdir -p "${path%/*}" "$saved/work/${path%/*}"
        if [ -e "$path" ] || [ -L "$path" ]; then mv "$path" "$saved/work/$path"; fi
        cp -P -p "$file" "$path"
        replaced+=("$path")
        plain_git update-index --assume-unchanged -- "$path" 2>/dev/null || true
    done < <(find "$saved/files" ! -type d -print0)
}

# Leaves the work's files, with what the hooks changed in them and the new files that they staged.
clean_up() {
    local path
    for path in ${replaced[@]+"${replaced[@]}"}; do
        rm -rf "$path"
        if [ -e "$saved/work/$path" ] || [ -L "$saved/work/$path" ]; then
            mv "$saved/work/$path" "$path"
        fi
    done
    plain_git clean -ffdq
}

cat "$saved/exclude" >>.git/info/exclude
# This removes the user's private files that the work has ceased to ignore, so no hook stages them.
plain_git clean -ffdq
plain_git update-ref "refs/heads/$branch" "$head"
plain_git symbolic-ref HEAD "refs/heads/$branch"
plain_git update-index -q --refresh || true
while IFS= read -r -d '' name && IFS= read -r -d '' value; do
    git config --add "$name" "$value"
done <"$saved/settings"
git config --replace-all user.name "$GIT_AUTHOR_NAME"
git config --replace-all user.email "$GIT_AUTHOR_EMAIL"
hooks=$(cat "$saved/directory")
replaced=()
install_hooks
trap clean_up EXIT
