exec 9>&-
wait "$pytest_reader"
if [ -s "$support/pytest.xml" ]; then mv "$support/pytest.xml" "$support/reports/pytest/"; fi
