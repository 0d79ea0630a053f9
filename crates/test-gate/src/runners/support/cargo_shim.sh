case ${1:-} in +*) toolchain=$1 && shift ;; *) toolchain= ;; esac
case "${1:-} ${2:-}" in
    "nextest run" | "nextest r")
        shift 2
        exec cargo $toolchain nextest run --tool-config-file "zeroshot:$support/runners/nextest/settings.toml" "$@"
        ;;
    "test "* | "t "*) shift ;;
    *) exec cargo $toolchain "$@" ;;
esac

# These options hide the tests' names, or mix the tests' output with them.
for argument; do
    shift
    case $argument in
        -q | --quiet | --nocapture | --no-capture | --no-fail-fast | --format=terse) ;;
        *) set -- "$@" "$argument" ;;
    esac
done
export RUST_TEST_NOCAPTURE=0 CARGO_TERM_QUIET=false
record $toolchain test --no-fail-fast "$@"
cat "$report"
exit $status
