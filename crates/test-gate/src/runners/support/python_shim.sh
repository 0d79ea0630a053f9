# A command such as `PYTHONPATH=src python3 -m unittest` has dropped the gate's directory.
case :${PYTHONPATH:-}: in
    *":$support/runners/unittest:"*) ;;
    *) . "$support/runners/unittest/setup.sh" ;;
esac
exec "$program" "$@"
