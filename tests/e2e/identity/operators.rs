//! What operators see of all teams, and JSON-RPC over HTTP.

use super::*;

#[test]
fn an_operator_sees_and_stops_every_teams_runs_on_postgres() {
    let postgres = Postgres::start();
    let target = Target::process(&["--max-runs=1", "--database", &postgres.url]);
    let lead = target.key_for("lead --scope admin --team web");
    let mut socket = target.socket_with(&lead).unwrap();
    let running = socket.call("run/submit", &Run::of([Node::idle("work")]).0);
    target
        .socket_with(&lead)
        .unwrap()
        .subscribe("run/logs", &running)
        .until("ready");
    socket.call("run/submit", &Run::script("true").0);
    target.submit(&Run::script("true"));

    let queue = target.admin("list --all-teams --state queued").json()["runs"].take();
    assert_eq!(
        [
            field_values(&queue, "team"),
            field_values(&queue, "queuePlace")
        ],
        [json!(["default", "web"]), json!([1, 2])]
    );
    let teams = |mut list: Command| field_values(&list.json()["runs"], "team");
    assert_eq!(
        teams(target.admin("list --team web")),
        json!(["web", "web"])
    );
    assert_eq!(
        teams(target.as_user(&lead, "list --all-teams")),
        json!(["web", "web"])
    );
    for words in [
        "list --team default",
        "server list",
        "team create more",
        "spend --team default",
    ] {
        assert_contains(
            target.as_user(&lead, words).refusal(),
            "only an admin of the team `default`",
        );
    }
    assert_eq!(target.socket().refusal("run/diff", &running).0, "NOT_FOUND");

    let servers = target.admin("server list").json();
    let server = &servers["servers"][0];
    assert_eq!(
        [
            &server["state"],
            &server["running"],
            &server["report"]["maxRuns"]
        ],
        [&json!("serving"), &json!(1), &json!(1)]
    );
    assert_eq!(server["report"]["version"], env!("CARGO_PKG_VERSION"));
    assert!(
        server["report"]["freeDiskBytes"].as_u64() > Some(0)
            && servers["databaseBytes"].as_u64() > Some(0)
    );

    let stopped = target
        .admin(&format!("force-stop {}", &id(&running)[24..]))
        .json();
    assert_eq!(
        stopped["status"]["terminalResult"]["reason"],
        "force_stopped"
    );
    assert_eq!(
        target
            .as_user(&lead, "audit --limit 9 --actor admin")
            .json()["entries"][0]["action"],
        "run/force"
    );
}

#[test]
fn calls_over_http_have_the_checks_and_limits_of_the_socket() {
    let target = Target::process(&["--max-request-rate=2"]);
    let key = target.key_for("ada --scope runs:read");
    let send = |body: String| {
        target
            .http("POST", "/rpc", Some(&key))
            .body(body)
            .send()
            .unwrap()
    };
    let post = |body: Value| send(body.to_string()).json::<Value>().unwrap();
    let call = |id: u32, method: &str| json!({"jsonrpc": "2.0", "id": id, "method": method});
    let notification = json!({"jsonrpc": "2.0", "method": "run/list"});

    let batch = post(json!([
        call(1, "user/current"),
        call(2, "key/list"),
        notification,
        7,
        call(3, "run/watch")
    ]));
    assert_eq!(field_values(&batch, "id"), json!([1, 2, null, 3]));
    assert_eq!(batch[0]["result"]["name"], "ada");
    assert_eq!(batch[1]["error"]["data"]["code"], "auth.forbidden");
    assert_eq!(batch[2]["error"]["code"], -32600);
    assert_contains(&batch[3]["error"]["message"], "needs the WebSocket");
    assert_eq!(
        target.admin("audit --refusals").json()["entries"][0]["action"],
        "key/list"
    );

    assert_eq!(send(notification.to_string()).status(), 204);
    assert_eq!(
        send("{".into()).json::<Value>().unwrap()["error"]["code"],
        -32700
    );
    assert_eq!(post(json!([]))["error"]["code"], -32600);
    assert_contains(
        post(json!(vec![call(1, "run/list"); 101])),
        "over 100 calls",
    );
    assert_eq!(send(" ".repeat((4 << 20) + 1)).status(), 413);
    assert_eq!(
        post(json!(vec![call(1, "run/list"); 100]))[99]["error"]["data"]["code"],
        "limit.rate"
    );
}

#[test]
fn the_audit_log_has_the_clients_address_and_is_exported_whole() {
    let target = Target::process(&["--trusted-proxy=127.0.0.1,10.0.0.0/8"]);
    let create =
        json!({"jsonrpc": "2.0", "id": 1, "method": "team/create", "params": {"name": "web"}});
    let request = target
        .http("POST", "/rpc", Some(&target.admin_key()))
        .json(&create);
    request
        .header("x-forwarded-for", "198.51.100.9, 192.0.2.7, 10.1.2.3")
        .send()
        .unwrap();
    target.execute_on_sqlite(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2100)
         INSERT INTO audit SELECT printf('%08d', n), 1000, team, actor, 0, 1, body
         FROM numbers, audit WHERE team = 'web'",
    );
    let entries = target.admin("audit --team web --export").lines();
    assert_eq!(
        (entries.len(), &entries[0]["address"]),
        (2101, &json!("192.0.2.7"))
    );
    assert_eq!(
        target
            .admin("audit --team web --export --since 2020-01-01")
            .lines()
            .len(),
        1
    );
}
