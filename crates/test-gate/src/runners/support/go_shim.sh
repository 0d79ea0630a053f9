[ "${1:-}" = test ] || exec go "$@"
shift
# Cached results may come from a directory that the worker could write to.
record test -json -count=1 "$@"
case " $* " in
    *" -json "* | *" --json "*) cat "$report" ;;
    *) sed -e '/^{/{/"Output":"/!d; s/.*"Output":"//; s/\(\\n\)*"[,}].*//; s/\\t/    /g; s/\\"/"/g;}' "$report" ;;
esac
exit $status
