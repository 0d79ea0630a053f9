//! Python virtual environments with editable installs. A copy of a project must import its own
//! files, and never those of the original.

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::*;

const PROJECT: &str =
    "printf '.venv/\\n__pycache__/\\n' > .gitignore; mkdir -p src/app flat; touch pyproject.toml
    echo 'ANSWER = 1' | tee src/app/__init__.py > flat/__init__.py";
const CHANGE: &str = "echo 'ANSWER = 22' | tee src/app/__init__.py > flat/__init__.py";
/// A Python program that fails unless both packages come from its working directory.
const PROBE: &str = "import app, flat, os; assert app.ANSWER == flat.ANSWER == 22
assert app.__file__.startswith(os.getcwd()) and flat.__file__.startswith(os.getcwd())";

/// Returns a script that creates a virtual environment with a console script and both kinds of
/// editable install that setuptools makes.
fn install(environment: &str) -> String {
    let finder = "import importlib.util, sys
MAPPING = {'flat': '$project/flat'}
class Finder:
    def find_spec(name, *rest):
        return importlib.util.spec_from_file_location(name, \
        MAPPING[name] + '/__init__.py') if name in MAPPING else None
sys.meta_path.append(Finder)";
    format!(
        "project=$PWD; {} -m venv --without-pip {environment}; cd {environment}
         printf '#!%s/bin/python\\n%s\\n' $PWD '{PROBE}' > bin/probe; chmod +x bin/probe
         cd lib/*/site-packages; echo \"{finder}\" > __editable___flat_finder.py
         printf '%s\\n' $project/src 'import __editable___flat_finder' > __editable__.app.pth
         ../../../bin/python -c pass; cd $project",
        tool_path("ZEROSHOT_TEST_PYTHON").display()
    )
}

/// Returns steps that run `probe` in a worker and two gates. The second gate reuses the first
/// gate's copy.
fn probing(probe: &str) -> Value {
    json!([
        {"step": "worker", "run": format!("{CHANGE}\n{probe}")},
        {"command": "first", "run": probe},
        {"command": "second", "run": probe},
        {"deliver": "none"},
    ])
}

fn path_with(environment: &str) -> String {
    format!("{environment}/bin:{}", std::env::var("PATH").unwrap())
}

#[test]
fn a_virtual_environment_in_the_project_leads_to_each_copy() {
    let remote = Remote::with(PROJECT);
    let machine = LocalMachine::new(&remote);
    // The user reaches the project through a link.
    remote.shell(&format!("ln -s work link; cd link; {}", install(".venv")));
    let environment = remote.path("link/.venv");
    let state = "find .venv -type f | sort | xargs cksum";
    let before = machine.shell(state);
    let probe = format!(
        ".venv/bin/probe; probe; python -c '{PROBE}'; test $VIRTUAL_ENV -ef .venv
         . .venv/bin/activate; test $VIRTUAL_ENV -ef .venv"
    );
    for workspace_flags in [&["--push"][..], &["--worktree"]] {
        let mut run = machine.run(probing(&probe));
        run.arg("-d")
            .args(workspace_flags)
            .env("VIRTUAL_ENV", &environment)
            .env("PATH", path_with(&environment));
        machine.log_of_success(&run.json_run_id());
        assert_eq!(machine.shell(state), before);
        assert_eq!(machine.shell("git status --short --ignored"), "!! .venv/");
    }
}

#[test]
fn an_environment_outside_the_project_leads_to_each_copy() {
    let remote = Remote::with(PROJECT);
    let machine = LocalMachine::new(&remote);
    let environment = remote.path("home/env");
    machine.shell(&install(&environment));
    for workspace_flags in [&["--push"][..], &[]] {
        let mut run = machine.run(probing("probe"));
        machine.log_of_success(
            &run.arg("-d")
                .args(workspace_flags)
                .env("PATH", path_with(&environment))
                .json_run_id(),
        );
    }
}

#[test]
fn a_linked_environment_leads_to_each_copy_and_afterwards_to_the_project() {
    let remote = Remote::with(PROJECT);
    let machine = LocalMachine::new(&remote);
    let environment = remote.path("home/env");
    machine.shell(&format!(
        "{}; ln -s {environment} .venv; echo .venv > .git/info/exclude",
        install(&environment)
    ));
    let installed = format!("{environment}/lib/*/site-packages/__editable__.app.pth");
    let before = machine.shell(&format!("cat {installed}"));
    let mut steps = probing(".venv/bin/probe");
    steps[2]["run"] = format!(".venv/bin/probe; sed -i \"1s#.*#$PWD/src#\" {installed}").into();
    machine.log_of_success(&machine.run(steps).args(["-d", "--push"]).json_run_id());
    assert_eq!(machine.shell(&format!("cat {installed}")), before);
}

#[test]
fn a_copys_scripts_run_from_a_path_that_no_shebang_can_hold() {
    let remote = Remote::with(PROJECT);
    let machine = LocalMachine::new(&remote);
    machine.shell(&install(".venv"));
    for state in ["with space".to_owned(), "long".repeat(50)] {
        let mut run = machine.run(probing(".venv/bin/probe"));
        run.arg("--push")
            .env("ZEROSHOT_STATE_DIR", remote.path(&format!("home/{state}")))
            .text();
    }
}

#[test]
fn on_a_target_a_steps_environment_leads_to_the_checks_copy() {
    let nodes = [
        Node::step(
            "write",
            &format!("{PROJECT}; {CHANGE}; {}", install(".venv")),
        ),
        Node::verifier("check", ".venv/bin/probe"),
    ];
    Target::process(&[]).succeeds(&Run::of(nodes));
}
