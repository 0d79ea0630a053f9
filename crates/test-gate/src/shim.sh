#!/bin/sh
# The start of every shim. It takes itself off the PATH, so that the real program is found next.
support=${0%/shims/*}
program=${0##*/}
case $PATH in *"${0%/*}:"*) PATH=${PATH%%"${0%/*}:"*}${PATH#*"${0%/*}:"} ;; esac

# Runs the real program, and keeps its output in $report. A pipe would wait for any process that a
# test has left running.
record() {
    report=$(mktemp "$support/reports/$program/XXXXXXXX") || exit
    "$program" "$@" >"$report" 2>&1
    status=$?
}

