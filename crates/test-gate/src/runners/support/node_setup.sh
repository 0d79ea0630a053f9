export NODE_OPTIONS="--require \"$support/runners/node/reporter.cjs\" ${NODE_OPTIONS:-}"
