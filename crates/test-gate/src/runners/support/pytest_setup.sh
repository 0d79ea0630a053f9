# A command may start pytest several times, so the report is a pipe that keeps them all. pytest
# expands the variable in its path only inside a test, so a pytest that a test starts writes elsewhere.
pytest_pipe=$support/pipes/\$PYTEST_CURRENT_TEST/report
mkdir -p "${pytest_pipe%/*}" && mkfifo "$pytest_pipe" || exit
cat "$pytest_pipe" >"$support/pytest.xml" &
pytest_reader=$!
exec 9>"$pytest_pipe"
export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} \"--junitxml=$pytest_pipe\" -o junit_family=xunit1 \
--continue-on-collection-errors --maxfail=0 --color=no"

# tox passes on only the variables that it is told to. Each of its formats has its own section.
for section in testenv env_run_base tool.tox.env_run_base; do
    TOX_OVERRIDE="${TOX_OVERRIDE:+$TOX_OVERRIDE;}$section.pass_env+=PYTEST_ADDOPTS,PYTHONPATH,ZEROSHOT_TEST_REPORT"
done
export TOX_OVERRIDE
