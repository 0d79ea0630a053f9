# Runs the hooks of `git commit` on the message in stdin, and answers with the final message.
#
# The arguments are a merge's second parent, whether to run `pre-commit`, and a subject to try if
# `commit-msg` refuses the message's own. The first and the last may be empty.
merge_head=$1 runs_pre_commit=$2 other_subject=$3
message=$(cat)
exec </dev/null
export GIT_EDITOR=:
file=.git/COMMIT_EDITMSG source=message
if [ -n "$merge_head" ]; then
    echo "$merge_head" >.git/MERGE_HEAD
    source=merge
fi

prepare_message() {
    printf '%s\n' "$1" >$file
    run_hook prepare-commit-msg $file $source
}

try_other_subject() {
    [ -n "$other_subject" ] &&
        prepare_message "$other_subject"$'\n'"${message#*$'\n'}" &&
        run_hook commit-msg $file
}

if [ "$runs_pre_commit" = true ]; then
    run_hook pre-commit || refuse pre-commit
fi
prepare_message "$message" || refuse prepare-commit-msg
if ! run_hook commit-msg $file; then
    try_other_subject >/dev/null 2>&1 || refuse commit-msg
    echo "commit-msg refused the subject, and accepted this one: $other_subject"
fi
git stripspace <$file >&3
