//! What a run's containers can reach through the egress proxy.

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::internet::{GET, Internet};
use crate::support::local_machine::LocalMachine;
use crate::support::model::Model;
use crate::support::*;

/// Returns a script that asks for each URL. A bare name is a host under `example.test`.
fn getting(urls: &str) -> String {
    let commands = urls
        .split(' ')
        .map(|url| format!("\nget {}", full_url(url)));
    format!("{GET}{}", String::from_iter(commands))
}

fn full_url(url: &str) -> String {
    if url.contains("://") {
        url.into()
    } else {
        format!("https://{url}.example.test")
    }
}

#[track_caller]
fn assert_answers(log: &str, answer: &str, urls: &str) {
    for url in urls.split(' ') {
        assert_contains(log, &format!("\n{}: {answer}\n", full_url(url)));
    }
}

fn move_to_branch(remote: &mut Remote) {
    remote.shell(&format!(
        "cd work; touch other; git add .; {COMMIT} more; git push -q ../app.git HEAD:refs/heads/topic"
    ));
    remote.base = remote.git(&["rev-parse", "topic"]);
}

#[test]
fn in_docker_nodes_reach_only_what_preparation_has_reached_on_the_default_branch() {
    let internet = Internet::start();
    let mut target = internet.target(&ALLOW_DIRECTORIES);
    let mut remote = Remote::new();
    let run_on = |remote: &Remote, startup: &str, work: &str| {
        let environment = json!({"setup": getting("system"), "startup": getting(startup)});
        Run::of([Node::step("work", work), Node::push()])
            .with("source", remote.directory_source())
            .with("environment", environment)
    };
    let show_refusal = "curl -s http://other.example.test >&2; touch made";
    let work =
        getting("system packages other other http://api.anthropic.com") + "\n" + show_refusal;
    let run = target.submit(&run_on(&remote, "packages http://api.anthropic.com", &work));
    let log = target.log_of_success(&run);
    assert_answers(&log, "reached", "system packages");
    assert_answers(&log, "refused", "other http://api.anthropic.com");
    let advice =
        r#"may not reach other.example.test. To allow it, add `network: ["other.example.test"]`"#;
    assert_eq!(
        log.matches(advice).count(),
        2,
        "once by the engine, once in the body: {log}"
    );
    let policy =
        json!({"mode": "listed", "allowed": ["packages.example.test", "system.example.test"]});
    assert_eq!(
        target.network(&run),
        json!({
            "policy": policy,
            "reached": ["api.anthropic.com", "packages.example.test", "system.example.test"],
            "refused": ["api.anthropic.com", "other.example.test"],
        })
    );
    let shown = |command: &[&str]| {
        target
            .client(&[&["--text"], command, &[id(&run)]].concat())
            .text()
    };
    assert_contains(
        shown(&["status"]),
        "It was refused api.anthropic.com, other.example.test.",
    );
    assert_contains(
        shown(&["receipt", "show"]),
        "packages.example.test, system.example.test",
    );

    target.kill();
    target.start();
    move_to_branch(&mut remote);
    let on_branch = || {
        run_on(
            &remote,
            "packages planted",
            &(getting("system") + "\ntouch made"),
        )
    };
    let log = target.succeeds(&on_branch());
    assert_answers(&log, "reached", "packages system");
    assert_answers(&log, "refused", "planted");

    target.client(&["cache", "clear"]).json();
    assert_answers(&target.succeeds(&on_branch()), "refused", "packages system");
    let asked = internet.hosts();
    assert!(!asked.contains("other.example.test") && !asked.contains("planted.example.test"));
}

#[test]
fn in_docker_a_hook_has_a_nodes_network_once_it_ends_or_runs_on_changed_files() {
    let internet = Internet::start();
    let startup = format!(
        "{GET}
        if [ -e changed ]; then get https://planted.example.test; exit; fi
        (until [ -e changed ]; do sleep 0.05; done; get https://later.example.test 2> .git/answer) &"
    );
    let work = "touch changed; until [ -s .git/answer ]; do sleep 0.05; done; cat .git/answer >&2";
    let nodes = [
        Node::step("work", work),
        Node::verifier("check", "true").in_workspace("clean"),
    ];
    let run = Run::of(nodes).with("environment", json!({"startup": startup}));
    assert_answers(
        &internet.target(&[]).succeeds(&run),
        "refused",
        "later planted",
    );
    assert!(internet.hosts().is_empty());
}

#[test]
fn in_docker_a_hook_that_needs_a_refused_host_on_the_base_too_is_not_blamed_on_the_work() {
    let steps = json!({"steps": [{"step": "work", "run": "touch changed"}, {"command": "gate", "run": "true"}]});
    let environment =
        json!({"startup": "curl -fs https://api.example.test/page", "network": "none"});
    let run = Run::short(steps, json!({})).with("environment", environment);
    let internet = Internet::start();
    let context = internet.target(&[]).fails(&run, "environment_setup_failed");
    assert_contains(context, "has `network: none`");
}

#[test]
fn in_docker_network_adds_public_hosts_and_only_the_operator_adds_private_ones() {
    let internet = Internet::start();
    let [allowed, private] = [(); 2].map(|()| Model::serve(json!([])));
    let address = |model: &Model| model.url.replace("http://", "");
    let by_name = private.url.replace("127.0.0.1", "localhost");
    let target = internet.target(&[&format!(
        "--allow-host={}, mirror.example.test",
        address(&allowed)
    )]);
    let log_with = |network: Value, urls: &str| {
        target
            .succeeds(&Run::script(&getting(urls)).with("environment", json!({"network": network})))
    };

    let listed = json!([
        "API.example.test",
        "*.deep.example.test",
        "ssh.example.test:2222"
    ]);
    let reached = "api mirror http://a.deep.example.test https://ssh.example.test:2222 https://Api.Example.Test";
    let refused = "deep ssh https://api.example.test:22 http://api.example.test.other.test";
    let log = log_with(listed, &format!("{reached} {refused}"));
    assert_answers(&log, "reached", reached);
    assert_answers(&log, "refused", refused);
    assert_answers(
        &log_with(json!("none"), "api mirror"),
        "refused",
        "api mirror",
    );

    let private_urls = format!("{} {by_name}", private.url);
    let urls = format!("any {} {private_urls}", allowed.url);
    let log = log_with(json!("open"), &urls);
    assert_answers(&log, "reached", "any");
    assert_contains(&log, &format!("--allow-host {}", address(&private)));
    assert_answers(&log, "refused", &private_urls);
    let log = log_with(
        json!([address(&private), by_name.replace("http://", "")]),
        &urls,
    );
    assert_answers(&log, "refused", &private_urls);
    assert_eq!(
        (allowed.all_requests().len(), private.all_requests().len()),
        (2, 0)
    );
}

#[test]
fn in_docker_a_team_with_a_fixed_network_reaches_only_the_operators_hosts() {
    let internet = Internet::start();
    let target = internet.target(&["--allow-host=mirror.example.test"]);
    let run = || {
        Run::script(&getting("packages")).with(
            "environment",
            json!({"startup": getting("mirror packages")}),
        )
    };
    assert!(!target.succeeds(&run()).contains("refused"));

    let team = target
        .client(&["team", "set", "default", "--fixed-network"])
        .json();
    assert_eq!(team["fixedNetwork"], true);
    let log = target.succeeds(&run());
    assert_answers(&log, "reached", "mirror");
    assert_eq!(
        log.matches("packages.example.test: refused").count(),
        2,
        "{log}"
    );
    let listed = json!({"network": ["mirror.example.test"]});
    target.succeeds(&Run::script("true").with("environment", listed));
    let open = Run::script("true").with("environment", json!({"network": "open"}));
    target
        .socket()
        .assert_refused("run/submit", &open.0, "auth.forbidden", "--allow-host");
}

#[test]
fn in_docker_a_hook_gets_only_the_connections_in_reinstall_with_on_untrusted_files() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let mut remote = Remote::new();
    let run = |remote: &Remote, startup: &str, reinstall_with: Value| {
        let steps = json!({"steps": [{"step": "work", "run": "touch changed"}, {"command": "gate", "run": "true"}]});
        let environment = json!({
            "startup": format!("echo \"has ${{#NPM_TOKEN}} ${{#OTHER}}\"; {startup}"),
            "connections": {"npm": ["NPM_TOKEN"], "other": ["OTHER"]},
            "reinstallWith": reinstall_with,
        });
        let values =
            json!({"npm": {"NPM_TOKEN": "twelve-bytes"}, "other": {"OTHER": "thirteen-byte"}});
        Run::short(steps, json!({}))
            .with("source", remote.directory_source())
            .with("environment", environment)
            .with_param("connections", values)
    };
    let needs_token = r#"test -n "$NPM_TOKEN""#;
    let log = target.succeeds(&run(&remote, needs_token, json!(["npm"])));
    assert!(
        log.contains("\nhas 12 13\n") && log.contains("\nhas 12 0\n"),
        "{log}"
    );
    let context = target.fails(
        &run(&remote, needs_token, json!([])),
        "environment_setup_failed",
    );
    assert_contains(context, "add `reinstallWith: [npm, other]`");

    // A hook that the work has broken is the worker's to repair.
    let broken = target.submit(&run(&remote, "test ! -e changed", json!([])));
    assert_ne!(target.result(&broken)["reason"], "environment_setup_failed");
    assert_contains(target.log(&broken), "Rejected, because in a clean copy");

    move_to_branch(&mut remote);
    assert!(
        !target
            .succeeds(&run(&remote, "", json!([])))
            .contains("has 12")
    );
    let context = target.fails(
        &run(&remote, needs_token, json!([])),
        "environment_setup_failed",
    );
    assert_contains(context, "reinstallWith");
}

#[test]
fn in_docker_a_dockerfiles_commands_and_a_service_use_the_proxy_too() {
    let internet = Internet::start();
    let target = internet.target(&ALLOW_DIRECTORIES);
    let download = |host: &str| {
        format!("/usr/lib/apt/apt-helper download-file http://{host}.example.test/page /tmp/{host}")
    };
    let dockerfile = format!(
        "FROM {}\nRUN test $(ls /sys/class/net) = lo && {}",
        images::bare(),
        download("build")
    );
    let mut remote = Remote::with(&format!("echo '{dockerfile}' > Dockerfile"));
    let serve = "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 7000, Listen => 9); sleep 600'";
    let command = [
        "sh",
        "-ec",
        &format!("until {}; do sleep 0.1; done; {serve}", download("service")),
    ];
    let service = json!({"image": images::bare(), "port": 7000, "command": command});
    let run = |remote: &Remote| {
        Run::script("grep -q reached /tmp/build")
            .with("source", remote.directory_source())
            .with(
                "environment",
                json!({"dockerfile": "Dockerfile", "services": {"db": service}}),
            )
    };
    let first = target.submit(&run(&remote));
    target.log_of_success(&first);
    let hosts = json!(["build.example.test", "service.example.test"]);
    assert_eq!(target.network(&first)["policy"]["allowed"], hosts);

    remote.shell(&format!(
        "echo 'RUN {}' >> work/Dockerfile",
        download("planted")
    ));
    move_to_branch(&mut remote);
    let context = target.fails(&run(&remote), "environment_setup_failed");
    assert_contains(context, "may not reach planted.example.test");
    target.assert_nothing_is_left();
}

#[test]
fn in_docker_git_reaches_a_listed_sshd_through_the_proxy() {
    let remote = Remote::new();
    let (_server, url) = remote.over_ssh();
    let address = url.split(['@', '/']).nth(3).unwrap();
    let script = format!(
        r#"echo "$KEY" > /tmp/key; chmod 600 /tmp/key
        export GIT_SSH_COMMAND="$GIT_SSH_COMMAND -i /tmp/key -o StrictHostKeyChecking=no"
        git ls-remote {url} >&2; ! git ls-remote git@other.example.test:app.git"#
    );
    let run = Run::of([Node::step("work", &script).with_connections(json!({"ssh": ["KEY"]}))])
        .with_param(
            "connections",
            json!({"ssh": {"KEY": remote.shell("cat client")}}),
        );
    let log = Target::docker(&["--allow-host", address]).succeeds(&run);
    assert_contains(&log, &remote.base);
    assert_eq!(
        log.matches("may not reach other.example.test:22.").count(),
        2,
        "{log}"
    );
}

#[test]
fn in_docker_a_local_run_takes_its_hosts_from_local_toml_and_remembers_those_it_has_learned() {
    let internet = Internet::start();
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let settings = format!(
        "allow-host = ['mirror.example.test']\ngit-ca = '{}'",
        internet.authority()
    );
    machine.shell(&format!(
        "mkdir -p ../home/.config/zeroshot; echo \"{settings}\" > ../home/.config/zeroshot/local.toml"
    ));
    let log_with = |startup: &str| {
        let environment = remote.path("environment.json");
        std::fs::write(&environment, json!({"startup": startup}).to_string()).unwrap();
        let mut run =
            machine.run(json!([{"step": "work", "run": getting("mirror packages other")}]));
        run.args(["--runner=docker", "--detach", "--environment", &environment]);
        machine.log_of_success(&run.envs(internet.variables()).json_run_id())
    };
    log_with(&getting("packages"));
    let log = log_with("true");
    assert_answers(&log, "reached", "mirror packages");
    assert_answers(&log, "refused", "other");
}

#[test]
#[ignore = "its image takes minutes to build; run `tests/run --ignored package_managers`"]
fn in_docker_package_managers_need_no_settings_for_the_proxy_or_the_authority() {
    const IMAGE: &str = "zeroshot-test-package-managers";
    images::build(
        IMAGE,
        "ARG BASE\nFROM $BASE
        RUN apt-get update && apt-get install --yes --no-install-recommends \
            ca-certificates cargo-web git golang-go maven npm python3-pip
        RUN pip install --break-system-packages uv",
    );
    let internet = Internet::start();
    let script = project_root().join("tests/servers/write_registries.py");
    python().arg(script).arg(internet.site()).text();
    let setup = "echo 'deb [trusted=yes] https://apt.example.test/apt ./' > /etc/apt/sources.list
        rm -f /etc/apt/sources.list.d/*; apt-get update; apt-get install --yes greet";
    let install = r#"cd "$(mktemp -d)"; export HOME=$PWD
        pip install --quiet --target pip --index-url https://pypi.example.test/pypi greet
        uv pip install --target uv --index-url https://pypi.example.test/pypi greet
        npm install --no-audit --no-update-notifier --registry https://npm.example.test/npm/ greet
        GOPROXY=https://go.example.test/go GOSUMDB=off go mod download example.test/greet@v1.0.0
        git clone https://git.example.test/git/.git clone
        mkdir src; touch src/lib.rs
        printf '[package]\nname = "app"\n[dependencies]\ngreet = {version = "1", registry = "own"}' > Cargo.toml
        CARGO_REGISTRIES_OWN_INDEX=sparse+https://cargo.example.test/cargo/ cargo fetch
        echo '<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>
          <parent><groupId>test</groupId><artifactId>greet</artifactId><version>1.0</version></parent>
          <repositories><repository><id>central</id><url>https://maven.example.test/maven</url></repository></repositories>
        </project>' > pom.xml
        mvn --batch-mode --quiet -Dmaven.repo.local=m2 validate
        ls pip/greet.py uv/greet.py node_modules/greet go/pkg/mod/example.test m2/test/greet"#;
    let environment = json!({"image": IMAGE, "setup": setup, "startup": install});
    let target = internet.target(&[]);
    let run =
        target.submit(&Run::script(&format!("({install}) >&2")).with("environment", environment));
    target.log_of_success(&run);
    let hosts = ["apt", "cargo", "git", "go", "maven", "npm", "pypi"];
    let network = target.network(&run);
    assert_eq!(
        network["reached"],
        json!(hosts.map(|name| format!("{name}.example.test")))
    );
    assert_eq!(network["refused"], json!([]));
}
