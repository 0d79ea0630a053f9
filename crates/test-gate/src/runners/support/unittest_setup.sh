export PYTHONPATH="$support/runners/unittest${PYTHONPATH:+:$PYTHONPATH}"
