//! The containers that run beside a run's nodes.

use crate::support::*;

fn with_service(run: Run, script: &str) -> Run {
    let service = json!({"image": images::bare(), "port": 7000, "command": ["sh", "-c", script]});
    run.with("environment", json!({"services": {"db": service}}))
}

#[test]
fn in_docker_postgres_is_ready_for_the_hook_and_fresh_for_a_clean_check() {
    let mut target = Target::docker(&[]);
    let sql = |host: &str, text: &str| format!("psql -h {host} -U postgres -Atc '{text}' >&2");
    let count = |name: &str| {
        sql(
            "db",
            &format!("SELECT $${name} sees $$ || count(*) FROM rows"),
        )
    };
    let environment = json!({
        "image": images::postgres(),
        "startup": sql("localhost", "CREATE TABLE rows (a int)"),
        "services": {"db": {"image": images::postgres(), "port": 5432}},
    });
    let run = Run::of([
        Node::gated(&sql("localhost", "INSERT INTO rows VALUES (1)"), "true"),
        Node::verifier("copy", &count("copy")),
        Node::verifier("clean", &count("clean")).in_workspace("clean"),
    ]);
    let run = target.submit(&run.with("environment", environment));
    target.logs(&run).until("ready");
    target.kill();
    target.start();
    target.open_gate(&run, "open");
    let log = target.log_of_success(&run);
    assert_contains(&log, "copy sees 1");
    assert_contains(&log, "clean sees 0");
    target.assert_nothing_is_left();
}

#[test]
fn in_docker_a_service_that_is_never_ready_fails_the_run_with_its_last_output() {
    let target = Target::docker(&["--service-timeout", "1s"]);
    let silent = with_service(
        Run::script("true"),
        "echo listening elsewhere; exec sleep 600",
    );
    let context = target.fails(&silent, "environment_setup_failed");
    assert_contains(
        &context,
        "the service `db` did not open its `port` 7000 within 1s",
    );
    target.assert_nothing_is_left();

    let target = Target::docker(&[]);
    let ended = with_service(Run::script("true"), "echo set a password >&2; exit 1");
    let context = target.fails(&ended, "environment_setup_failed");
    assert_contains(&context, "the service `db` ended");
    assert_contains(&context, "set a password");
    target.assert_nothing_is_left();
}

#[test]
fn in_docker_a_service_that_dies_is_started_again_before_the_next_node() {
    let target = Target::docker(&[]);
    let listen = "exec perl -MIO::Socket::INET -e \
        '$s = IO::Socket::INET->new(LocalPort => 7000, Listen => 9); 1 while $s->accept'";
    let connect = Node::step("connect", "bash -c ': </dev/tcp/localhost/7000'");
    let run = target.submit(&with_service(
        Run::of([Node::gated("true", "true"), connect]),
        listen,
    ));
    target.logs(&run).until("ready");
    target.lose_job(&run, "startup.db");
    target.open_gate(&run, "open");
    let log = target.log_of_success(&run);
    assert_contains(&log, "The service `db` has ended.");
    assert_eq!(log.matches("The service `db` is ready.").count(), 2);
}

#[test]
fn in_docker_a_check_whose_service_dies_is_repeated() {
    let target = Target::docker(&[]);
    let listen = "exec perl -MIO::Socket::INET -e \
        '$s = IO::Socket::INET->new(LocalPort => 7000, Listen => 9); 1 while $s->accept'";
    let script = "echo ready >&2; for _ in $(seq 30); do
        bash -c ': </dev/tcp/localhost/7000' || exit 1; sleep 0.1; done";
    let run = with_service(Run::of([Node::verifier("check", script)]), listen);
    let run = target.submit(&run);
    target.logs(&run).until("ready");
    target.lose_job(&run, "startup.db");
    assert_contains(target.log_of_success(&run), "The service `db` has ended.");
}

#[test]
fn a_target_without_containers_refuses_services_and_skips_the_image() {
    let target = Target::process(&[]);
    let services = json!({"services": {"db": {"image": "postgres", "port": 5432}}});
    let refused = target.socket().try_call(
        "run/submit",
        &Run::script("true").with("environment", services).0,
    );
    assert_contains(refused.unwrap_err(), "`services` need containers");
    let run = Run::script("test -e made").with(
        "environment",
        json!({"image": "a", "startup": "touch made"}),
    );
    assert_contains(target.succeeds(&run), "skips the environment's `image`.");
}
