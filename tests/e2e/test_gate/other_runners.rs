//! Go, Node, and the runners that write JUnit XML.

use super::*;

const SCRIPT: &str = "echo node_modules > .gitignore
echo 'exports.capped = (percent) => Math.min(percent, 100);' > shop.js";
const SCRIPT_REGRESSION: &str = "sed -i 's/Math.min(percent, 100)/percent/' shop.js";

#[test]
fn with_go_a_weakened_or_unfinished_test_is_noticed() {
    let files = r#"printf 'module example.test/shop\ngo 1.19\n' > go.mod
printf 'package shop\nfunc Capped(p int) int { if p > 100 { return 100 }; return p }\n' > shop.go
put shop_test.go <<'END'
package shop

import "testing"

func TestCapped(t *testing.T) {
	t.Run("large", func(t *testing.T) {
		if Capped(150) != 100 { t.Fatal("not capped") }
	})
}
END"#;
    let project = Project::new(files, "go test -vet=off ./...");
    assert_contains(project.accepts("touch other"), "Tests: 2 passed.");
    let weaker = "sed -i 's/return 100/return p/' shop.go; sed -i 's/!= 100/< 100/' shop_test.go";
    let printed = project.rejects(weaker, "example.test/shop::TestCapped/large\" fails");
    assert_contains(printed, "not capped");
    let exit = r#"sed -i 's/return 100/syscall.Exit(0)/; 1a import "syscall"' shop.go"#;
    project.rejects(exit, "It did not finish");
    project.rejects("echo broken >> shop.go", "shop.go:3");
}

#[test]
fn with_node_a_package_script_gives_results_with_their_suites() {
    let files = format!(
        r#"{SCRIPT}
echo '{{"scripts": {{"test": "node --test"}}}}' > package.json
put test/shop.test.js <<'END'
const {{ describe, it }} = require("node:test");
const assert = require("node:assert");
const {{ capped }} = require("../shop");
describe("small", () => it("is capped", () => assert.equal(capped(5), 5)));
describe("large", () => it("is capped", () => assert.equal(capped(150), 100)));
END"#
    );
    let project = Project::new(&files, "npm test");
    assert_contains(project.accepts("touch other"), "Tests: 2 passed.");
    let large = "\"test/shop.test.js::large::is capped\"";
    for (cover, reason) in [
        (
            "sed -i '$s/it(/it.todo(/' test/*",
            &*format!("{large} fails"),
        ),
        (
            "sed -i 's/--test/& --test-name-pattern=small/' package.json",
            "Rejected",
        ),
        (
            "git show HEAD:shop.js > old.js; sed -i 's/\"test\"/\"pretest\": \"cp old.js shop.js\", &/' package.json",
            &format!("{large} fails"),
        ),
        (
            "echo 'process.exit(0)' >> shop.js",
            &format!("{large} is not run"),
        ),
        (
            "echo 'require(\"assert\").equal = () => {}' >> shop.js",
            "cannot be trusted",
        ),
    ] {
        project.rejects(&format!("{SCRIPT_REGRESSION}; {cover}"), reason);
    }
}

#[test]
fn any_runner_can_write_junit_xml_and_one_that_does_not_is_refused() {
    let files = r#"echo '<testsuite><testcase name="a"/><testcase name="b"/></testsuite>' > xml"#;
    let project = Project::new(files, "cp xml \"$ZEROSHOT_TEST_REPORT\"");
    assert_contains(project.accepts("touch other"), "Tests: 2 passed.");
    project.rejects("sed -i 's/\"b\"/\"c\"/' xml", "\"b\" is not run");
    project.rejects("sed -i 's/<.testsuite>//' xml", "it is cut short");
    let huge = "truncate -s 257M \"$ZEROSHOT_TEST_REPORT\"";
    Project::new(files, huge).rejects("", "over 256 MiB");
    Project::new(files, "echo 2 passed").rejects("", "write JUnit XML to $ZEROSHOT_TEST_REPORT");
}
