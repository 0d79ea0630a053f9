# Runs the hook of `git push`. The arguments are the remote's address, and the commit that the
# branch has there, which is all zeros for a new branch.
address=$1 remote_head=$2
# Git LFS's own hook would upload files. The delivery does that itself, with the run's credentials.
export GIT_LFS_SKIP_PUSH=1
update="refs/heads/$branch $head refs/heads/$branch $remote_head"
run_hook pre-push origin "$address" <<<"$update" || refuse pre-push
