//! The Compose files in `deploy`, run with real Docker and an image that contains the binary under
//! test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::git::{self, Remote};
use crate::support::model::{self, Model};
use crate::support::*;

struct Deployment {
    directory: TempDir,
    file: &'static str,
    project: String,
    origin: String,
}

impl Deployment {
    fn new(file: &'static str, settings: &str) -> Self {
        // Build the run image first, so that no server in the deployment has to.
        drop(Target::docker(&[]));
        let directory = TempDir::new().unwrap();
        let port = free_port();
        let copy = "cp Dockerfile \"$0\"; cp \"$1\" \"$0/zeroshot\"; \
                    tar -c --exclude tls deploy | tar -x -C \"$0\"";
        command("sh")
            .args(["-ec", copy])
            .arg(directory.path())
            .arg(env!("CARGO_BIN_EXE_zeroshot"))
            .current_dir(project_root())
            .text();
        let has_own_base = command("docker")
            .args(["image", "inspect", "zeroshot-base"])
            .output()
            .unwrap()
            .status
            .success();
        let base = if has_own_base {
            "zeroshot-base"
        } else {
            "debian:bookworm-slim"
        };
        let variables = format!(
            "BASE={base}\nBUILDER={base}\nBINARY=zeroshot\nZEROSHOT_BIND=127.0.0.1\n\
             ZEROSHOT_PORT={port}\n{settings}"
        );
        fs::write(directory.path().join("deploy/.env"), variables).unwrap();
        fs::create_dir(directory.path().join("deploy/tls")).unwrap();
        Self {
            directory,
            file,
            project: format!("zeroshot-test-{port}"),
            origin: format!("https://localhost:{port}"),
        }
    }

    fn compose(&self, line: &str) -> Command {
        let mut command_line = std::env::var("ZEROSHOT_TEST_COMPOSE").unwrap();
        command_line += &format!(
            " --project-name {} --file {} {line}",
            self.project, self.file
        );
        let mut compose = command("env");
        compose
            .args(command_line.split(' '))
            .current_dir(self.directory.path().join("deploy"))
            .env("HOME", self.directory.path());
        compose
    }

    /// Configures `cli` as a client on another machine, with the arguments in `line`.
    fn client(&self, mut cli: Command, key: &str, line: &str) -> Command {
        cli.args(line.split_whitespace())
            .current_dir(self.directory.path())
            .env("HOME", self.directory.path());
        cli.env("ZEROSHOT_API_KEY", key).env(
            "SSL_CERT_FILE",
            self.directory.path().join("deploy/tls/cert.pem"),
        );
        cli
    }

    fn zeroshot_cli(&self, key: &str, line: &str) -> Command {
        self.client(
            target::zeroshot(),
            key,
            &format!("{line} --target {}", self.origin),
        )
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.compose("logs --tail 40").status();
        }
        let _ = self.compose("down --volumes --timeout 1").output();
        // Remove the images, but keep their layers as a cache for the next build.
        let images = command("docker")
            .args([
                "images",
                "--format",
                "{{.Repository}}",
                &format!("{}-*", self.project),
            ])
            .text();
        let _ = command("docker")
            .args(["rmi", "--no-prune"])
            .args(images.lines())
            .output();
    }
}

#[test]
#[ignore = "it takes two minutes; run `tests/run --ignored compose`"]
fn on_docker_and_postgres_the_stock_cli_gets_a_change_through_a_restart() {
    let accept = |output: Value| {
        let answer = json!({
            "output": output,
            "signals": {"verdict": "accepted"},
            "diagnostic": {"message": "Good."},
        });
        json!([
            {"shell": "echo \"saw $(sh greet.sh Ada)\"; git log --oneline"},
            {"answer": {"response": answer}},
        ])
    };
    let work = "echo 'echo hello, $1' > greet.sh; until [ -e /tmp/go ]; do sleep 0.1; done; \
                ls /run/postgresql 2> /dev/null || echo no database";
    let model = Model::on_docker_bridge(json!([
        {
            "name": "acceptance",
            "match": "You are the acceptance reviewer",
            "turns": accept(json!({"title": "Greet by name", "description": "Done."})),
        },
        {"name": "code", "match": "You are the code reviewer", "turns": accept(json!(null))},
        {"name": "worker", "turns": [{"shell": work}, {"answer": {"response": null}}]},
    ]));
    let remote = Remote::new();
    let (_git_server, url) = remote.over_https_at(&docker_gateway());
    let deployment = Deployment::new(
        "compose.postgres.yaml",
        "ZEROSHOT_GIT_CA=/etc/zeroshot/tls/git.pem",
    );
    let file = |name: &str| deployment.directory.path().join(name);
    fs::copy(remote.path("ca.pem"), file("deploy/tls/git.pem")).unwrap();
    deployment.compose("up --detach --wait").text();

    let admin = deployment
        .compose("exec -T server-1 cat /var/lib/zeroshot/admin.key")
        .text();
    for (key, values) in [
        ("gateway", model.as_gateway()["gateway"].take()),
        ("git", git::stored_login(&url)),
    ] {
        deployment
            .zeroshot_cli(&admin, &format!("connection set {key} --json-stdin"))
            .stdin(stdin_from(values))
            .text();
    }
    fs::write(
        file("plan.json"),
        json!({"harness": "claude", "provider": "gateway", "model": "claude-sonnet-4-6"})
            .to_string(),
    )
    .unwrap();
    fs::write(
        file("input.json"),
        json!({"task": "Greet the user by name."}).to_string(),
    )
    .unwrap();
    deployment
        .zeroshot_cli(
            &admin,
            "profile set review --template software-change --push --uniform-runtime-config \
             plan.json",
        )
        .text();
    let create = "key create ci --scope runs:submit,runs:read --expires-in 1h --profile review \
                  --connection git";
    let key = deployment.zeroshot_cli(&admin, create).json()["key"].take();

    let stock = |line: &str| {
        let stock = command(tool_path("ZEROSHOT_TEST_STOCK").join("zeroshot/_bin/zeroshot"));
        deployment.client(stock, key.as_str().unwrap(), line)
    };
    stock(&format!("target add box --url {}", deployment.origin)).text();
    remote.shell(&format!("cd work; git remote add origin {url}"));
    let mut run = stock(&format!(
        "run --target box --title greet --profile review --input input.json --cwd {} --branch main \
         --revision {}",
        remote.path("work"),
        remote.base
    ));
    let mut run = Daemon(run.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(run.0.stdout.take().unwrap()).lines();
    let mut lines = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let submitted = lines.nth(1).expect("the run was refused");

    // The worker waits in its container, beside the server that drives it.
    let docker = |line: &str| command("docker").args(line.split(' ')).text();
    let worker = || {
        docker(&format!(
            "ps --format {{{{.Names}}}} --filter name={}-exec-1",
            id(&submitted)
        ))
    };
    eventually("the worker has called the model", || {
        !worker().is_empty() && !model.requests("worker").is_empty()
    });
    let worker = worker();
    let server_id = |name| {
        deployment
            .compose(&format!("exec -T {name} cat /var/lib/zeroshot/server.id"))
            .text()
    };
    let mut servers = ["server-1", "server-2"];
    servers.sort_by_key(|name| !worker.contains(&server_id(*name)));
    assert_eq!(
        deployment
            .compose(&format!("exec -T {} id -u", servers[0]))
            .text(),
        "65532"
    );
    assert_eq!(
        docker(&format!(
            "exec {worker} stat -c %u /workspace/greet.sh /workspace/.git"
        )),
        "65532\n65532"
    );
    let database = deployment.compose("ps --quiet database").text();
    assert_eq!(
        docker(&format!(
            "inspect --format {{{{.HostConfig.NetworkMode}}}} {database}"
        )),
        "none"
    );

    // The scripted model bills 20 output tokens for each request.
    let has_counted = |tokens: u32| {
        let mut metrics = deployment.compose(&format!(
            "exec -T {} curl --silent 127.0.0.1:8079/metrics -H",
            servers[0]
        ));
        let metrics = metrics.arg(format!("authorization: Bearer {admin}")).text();
        metrics.contains(&format!(
            "zeroshot_tokens_total{{kind=\"output\"}} {tokens}\n"
        ))
    };
    eventually("the first request is counted", || has_counted(20));

    // Restart the run's owner and then the other server, because the client may be connected to
    // either.
    for server in servers {
        deployment
            .compose(&format!("restart --no-deps {server}"))
            .text();
        deployment.compose("up --detach --wait").text();
    }
    docker(&format!("exec {worker} touch /tmp/go"));
    let result = lines.last().unwrap()["status"]["terminalResult"].take();
    let log = stock(&format!("logs {} --target box", id(&submitted))).text();
    assert!(run.0.wait().unwrap().success(), "{log}");

    let branch = format!("zeroshot/{}", id(&submitted));
    assert_eq!(
        result["output"]["headRevision"],
        remote.git(&["rev-parse", &branch])
    );
    assert_eq!(
        remote.git(&["show", &format!("{branch}:greet.sh")]),
        "echo hello, $1"
    );
    assert_eq!(log.matches(r#""saw hello, Ada""#).count(), 2, "{log}");
    assert_contains(&log, r#""no database""#);
    assert_eq!(model.requests("worker").len(), 2);
    assert!(!log.contains(model::KEY) && !deployment.compose("logs").text().contains(model::KEY));
    assert!(
        has_counted(100),
        "the other five requests, since its restart"
    );
}

#[test]
#[ignore = "it takes two minutes; run `tests/run --ignored compose`"]
fn on_docker_one_server_runs_the_example_and_is_restored_from_its_backup() {
    let deployment = Deployment::new("compose.yaml", "");
    deployment.compose("up --detach --wait").text();
    let admin = deployment
        .compose("exec -T server cat /var/lib/zeroshot/admin.key")
        .text();
    let mut run = deployment.zeroshot_cli(
        &admin,
        "run --title example --no-source --graph graph.json --runtime-config runtime.json --input \
         input.json",
    );
    let run = run
        .current_dir(project_root().join("examples/review-loop"))
        .json();
    assert_contains(
        deployment.compose("exec -T server zeroshot doctor").text(),
        "Claude Code",
    );

    deployment
        .compose("exec -T server zeroshot target backup /tmp/backup")
        .text();
    deployment.compose("cp server:/tmp/backup backup").text();
    let master_key = deployment
        .compose("exec -T server cat /var/lib/zeroshot-keys/master.key")
        .text();
    deployment.compose("down --volumes").text();
    let backup = fs::File::open(deployment.directory.path().join("deploy/backup")).unwrap();
    let mut put_key = deployment.compose("run --rm -T --entrypoint sh server -c");
    put_key
        .arg("umask 77; cat > $ZEROSHOT_MASTER_KEY")
        .stdin(stdin_from(master_key))
        .text();
    let restored = deployment
        .compose("run --rm -T server target restore /dev/stdin")
        .stdin(backup)
        .json();
    assert_eq!(restored["hasMasterKey"], true);
    deployment.compose("up --detach --wait").text();
    assert_eq!(
        deployment
            .zeroshot_cli(&admin, &format!("status {}", id(&run)))
            .json()["status"],
        run["status"]
    );
}
