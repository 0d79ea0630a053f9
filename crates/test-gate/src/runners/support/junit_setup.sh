export ZEROSHOT_TEST_REPORT="$support/reports/junit/report.xml"
# By default, jest-junit leaves out a test's file, and a file that does not load.
export JEST_JUNIT_OUTPUT_FILE="$ZEROSHOT_TEST_REPORT"
export JEST_JUNIT_ADD_FILE_ATTRIBUTE=true JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true
