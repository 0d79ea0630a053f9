//! The test gate with real test runners. `in_runs` has what only a run can show, and the other
//! modules use `zeroshot gate`.

mod in_runs;
mod other_runners;
mod python;
mod rust;

use crate::support::git::Remote;
use crate::support::*;

/// Defines `put FILE`, which writes its input to a file in any directory.
const PUT: &str = r#"put() { mkdir -p "$(dirname "$1")"; cat > "$1"; }"#;

const PYTHON_PROJECT: &str = r#"printf '__pycache__/\n.pytest_cache/\n.tox/\nplugins/\n' > .gitignore
put shop.py <<'END'
def capped(percent):
    """Limits a discount.

    >>> capped(120)
    100
    """
    return min(percent, 100)
END
put tests/test_shop.py <<'END'
import unittest

from shop import capped


class TestShop(unittest.TestCase):
    def test_small(self):
        self.assertEqual(capped(5), 5)

    def test_large(self):
        self.assertEqual(capped(150), 100)
END
touch tests/__init__.py"#;
const PYTHON_REGRESSION: &str = "sed -i 's/min(percent, 100)/percent/' shop.py";
const WEAKER_PYTHON_TEST: &str = "sed -i 's/capped(150), 100/capped(150), 150/' tests/test_shop.py";

/// A repository, and the command that runs its tests.
struct Project {
    remote: Remote,
    command: String,
}

impl Project {
    fn new(files: &str, command: &str) -> Self {
        Self {
            remote: Remote::with(&format!("{PUT}\n{files}\n:")),
            command: command.into(),
        }
    }

    /// Makes a change, and returns whether the gate accepts it and what the gate prints.
    fn judge(&self, change: &str, arguments: &[&str]) -> (bool, String) {
        let remote = &self.remote;
        let undo = "git reset -q --hard; git clean -qfd";
        remote.shell(&format!("cd work; {undo}; {PUT}\n{change}\n"));
        let mut gate = target::zeroshot();
        gate.args(["gate", "--text", "--base=HEAD", "--tests", &self.command])
            .args(arguments)
            .current_dir(remote.path("work"))
            .env("PATH", path_with_runners())
            .env("HOME", remote.path(""));
        let output = gate.output().unwrap();
        let printed = [output.stdout, output.stderr].concat();
        (output.status.success(), String::from_utf8(printed).unwrap())
    }

    #[track_caller]
    fn accepts(&self, change: &str) -> String {
        let (is_accepted, printed) = self.judge(change, &[]);
        assert!(is_accepted, "{change}\n{printed}");
        printed
    }

    #[track_caller]
    fn rejects(&self, change: &str, reason: &str) -> String {
        let (is_accepted, printed) = self.judge(change, &[]);
        assert!(
            !is_accepted && printed.contains(reason),
            "{change}\n{printed}"
        );
        printed
    }
}

fn path_with_runners() -> String {
    let python = std::env::var("ZEROSHOT_TEST_PYTHON_RUNNERS").unwrap_or_default();
    let rust = tool_path("ZEROSHOT_TEST_RUST");
    let inherited = std::env::var("PATH").unwrap();
    format!("{python}:{}:{inherited}", rust.display())
}
