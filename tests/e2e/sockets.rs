//! The JSON-RPC transport: request ids, and clients that hang up or never read.

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::support::*;

const MAX_SERVER_KIB: u64 = 300 << 10;

fn request(id: impl std::fmt::Display, method: &str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

/// Opens sockets that each send the same request many times, and read nothing.
fn flood(target: &Target, sockets: usize, method: &str, params: &Value) -> Vec<socket::Socket> {
    let mut sockets: Vec<_> = (0..sockets).map(|_| target.socket()).collect();
    for socket in &mut sockets {
        (0..500).for_each(|id| socket.send(request(id, method, params)));
    }
    sockets
}

#[test]
fn any_id_is_answered_by_the_target_and_by_the_ui_bridge() {
    let target = Target::process(&[]);
    let mut direct = format!("{}/native-v2/oecp", target.origin.replace("http", "ws"))
        .into_client_request()
        .unwrap();
    let bearer = format!("Bearer {}", target.admin_key());
    direct
        .headers_mut()
        .insert("authorization", bearer.parse().unwrap());

    let (_bridge, line) = Daemon::start(&mut target.cli(&["ui", "--listen", "127.0.0.1:0"]));
    let link: Value = serde_json::from_str(&line).unwrap();
    let (page, code) = link["url"].as_str().unwrap().split_once("#code=").unwrap();
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .build()
        .unwrap();
    let session = client
        .post(format!("{page}session"))
        .bearer_auth(code)
        .send()
        .unwrap();
    let cookie = session.headers()["set-cookie"].clone();
    let token = session.json::<Value>().unwrap()["token"].take();
    let url = format!(
        "{}socket?token={}",
        page.replace("http", "ws"),
        token.as_str().unwrap()
    );
    let mut bridged = url.into_client_request().unwrap();
    bridged.headers_mut().insert("cookie", cookie);

    for upgrade in [direct, bridged] {
        let (mut socket, _) = tungstenite::connect(upgrade).unwrap();
        let mut ask = |text: String| {
            socket.send(Message::text(text)).unwrap();
            socket.read().unwrap().into_text().unwrap().to_string()
        };
        let list = |id| request(id, "run/list", &json!({}));
        for id in [
            "7",
            "\"seven\"",
            "-1",
            "1.50",
            "1e400",
            "18446744073709551616",
            "null",
        ] {
            assert_contains(ask(list(id)), &format!(r#""id":{id},"result":"#));
        }
        assert_contains(
            ask(request(-2, "nope", &json!({}))),
            r#""id":-2,"error":{"code":-32601"#,
        );
        assert_contains(
            ask(r#"{"id":-3}"#.into()),
            r#""id":-3,"error":{"code":-32600"#,
        );
        for id in ["true", "[1]", "{}"] {
            assert_contains(ask(list(id)), r#""id":null,"error":{"code":-32600"#);
        }
        assert_contains(
            ask(format!("[{}]", list("-1"))),
            r#""id":null,"error":{"code":-32005"#,
        );
    }
}

#[test]
fn calls_are_carried_out_after_their_socket_closes() {
    let target = Target::process(&[]);
    let mut socket = target.socket();
    socket.send(request(1, "run/submit", &Run::script("true").0));
    drop(socket);
    eventually("the run exists", || {
        target.socket().call("run/list", &json!({}))["runs"][0].is_object()
    });
}

#[test]
fn subscriptions_that_are_never_read_take_little_memory() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::script(
        "head -c 6000000 /dev/zero | base64 -w 1000 >&2",
    ));
    assert_eq!(target.result(&run)["status"], "succeeded");
    let _stalled = flood(&target, 8, "run/logs", &run);
    // Subscriptions take turns, so the stalled ones have filled their buffers by the time that this
    // one ends.
    assert!(target.logs(&run).count() > 8000);
    assert!(
        target.memory_kib("VmHWM") < MAX_SERVER_KIB,
        "{}",
        target.memory_kib("VmHWM")
    );
}

#[test]
fn large_answers_that_are_never_read_take_little_memory() {
    let target = Target::process(&[]);
    let text = format!(
        "steps: [{{step: work, run: 'true'}}]\n# {}",
        "x".repeat(3 << 20)
    );
    let mut socket = target.socket();
    let mut profile = socket.call("profile/check", &json!({"text": text}))["process"].take();
    let name = json!({"name": "large", "scope": "org"});
    socket.call(
        "profile/set",
        &json!({
            "name": "large",
            "scope": "org",
            "graph": profile["graph"].take(),
            "runtime": profile["runtime"].take(),
            "text": text,
        }),
    );
    let _stalled = flood(&target, 6, "profile/show", &name);
    socket.call("run/list", &json!({}));
    // This call waits behind the stalled calls, until the server closes their sockets.
    assert_eq!(socket.call("profile/show", &name)["text"], text);
    assert!(
        target.memory_kib("VmHWM") < MAX_SERVER_KIB,
        "{}",
        target.memory_kib("VmHWM")
    );
}
