//! Notifications: their content and signatures, their retries, and who may receive them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;

use super::*;
use crate::support::receiver::Received;

fn set(target: &Target, name: &str, receiver: &Receiver, flags: &[&str]) -> Value {
    target
        .client(&["notify", "set", name, &receiver.url_flag()])
        .args(flags)
        .json()
}

fn listed(target: &Target, name: &str) -> Value {
    let list = target.socket().call("notify/list", &json!({}))["receivers"].take();
    let mut all = list.as_array().unwrap().iter();
    all.find(|one| one["name"] == name).unwrap().clone()
}

fn signature(request: &Received, secret: &Value) -> String {
    let key = STANDARD
        .decode(text(secret).strip_prefix("whsec_").unwrap())
        .unwrap();
    let Received { headers, body, .. } = request;
    let content = format!(
        "{}.{}.{body}",
        headers["webhook-id"], headers["webhook-timestamp"]
    );
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), content.as_bytes());
    format!("v1,{}", STANDARD.encode(tag))
}

#[test]
fn a_retry_keeps_its_id_and_is_signed_anew_across_a_restart_and_both_rotations() {
    let receiver = Receiver::start("503 Unavailable");
    let mut target = Target::process(&[]);
    let old_secret = set(&target, "ops", &receiver, &["--on=failed"])["secret"].take();
    target.succeeds(&Run::script("true"));
    let run = target.submit(&Run::script("echo no luck >&2; false"));
    let first = receiver.request(1);
    assert_eq!(
        first.headers["webhook-signature"],
        signature(&first, &old_secret)
    );
    let event = first.json();
    assert_eq!(
        [&event["type"], &event["data"]["runId"]],
        ["run.failed", id(&run)]
    );
    assert_contains(&event["data"]["message"], "no luck");
    eventually("the failure is listed", || {
        listed(&target, "ops")["lastFailure"].is_object()
    });
    assert_contains(
        target.client(&["notify", "list", "--text"]).text(),
        "answered HTTP 503",
    );

    let new_secret = set(
        &target,
        "ops",
        &receiver,
        &["--on=failed", "--rotate-secret"],
    )["secret"]
        .take();
    target.kill();
    target
        .admin_command(&["target", "rotate-master-key"])
        .text();
    let refused = receiver.requests().len();
    receiver.answer_with("204 No Content");
    wait_for_next_second();
    target.start();
    let last = receiver.request(refused + 1);
    assert_eq!(
        (&last.headers["webhook-id"], &last.body),
        (&first.headers["webhook-id"], &first.body)
    );
    assert!(last.headers["webhook-timestamp"] > first.headers["webhook-timestamp"]);
    let signatures = [&new_secret, &old_secret].map(|secret| signature(&last, secret));
    assert_eq!(last.headers["webhook-signature"], signatures.join(" "));
    eventually("nothing is pending", || {
        listed(&target, "ops")["pending"] == 0
    });
    target.assert_not_stored("a-secret-path");
    target.assert_not_stored(text(&new_secret));
}

#[test]
fn a_receiver_that_hangs_redirects_or_is_gone_delays_no_other() {
    let elsewhere = Receiver::start("200 OK");
    let redirect = format!("307 Moved\r\nLocation: http://{}/", elsewhere.address);
    let [hanging, moved, gone, healthy] =
        ["", &redirect, "410 Gone", "200 OK"].map(Receiver::start);
    let mut target = Target::process(&[]);
    for (name, receiver) in [
        ("a", &hanging),
        ("moved", &moved),
        ("gone", &gone),
        ("z", &healthy),
    ] {
        set(&target, name, receiver, &[]);
    }
    for number in 1..=3 {
        target.succeeds(&Run::script("true"));
        assert_eq!(healthy.request(number).path, "/hook/a-secret-path");
    }
    assert_eq!(
        listed(&target, "a")["lastFailure"],
        Value::Null,
        "its first request is still open"
    );
    eventually("the receiver is disabled", || {
        listed(&target, "gone")["isDisabled"] == true
    });
    assert_eq!(gone.requests().len(), 1);
    let refusal = target.client(&["notify", "test", "moved"]).refusal();
    assert_contains(refusal, "redirects are not followed");
    assert!(elsewhere.requests().is_empty());

    assert_eq!(set(&target, "gone", &healthy, &[])["secret"], Value::Null);
    assert_eq!(
        target.client(&["notify", "test", "gone"]).json()["isDisabled"],
        false
    );
    assert_eq!(healthy.request(4).json()["type"], "test");

    target.kill();
    target.execute_on_sqlite(
        "UPDATE notifications SET due_at = 0, body = json_set(body, '$.at', '2020-01-01T00:00:00Z')",
    );
    target.start();
    eventually("old notifications are given up", || {
        listed(&target, "moved")["dropped"] == 3
    });
    assert_eq!(listed(&target, "moved")["pending"], 0);
}

#[test]
fn a_question_and_an_approval_are_waits_and_their_text_is_inert_in_slack() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &[]);
    let [all, failures, slack] = ["200 OK"; 3].map(Receiver::start);
    set(
        rig.target(),
        "all",
        &all,
        &["--on=started,waiting,succeeded,failed"],
    );
    set(rig.target(), "failures", &failures, &["--on=failed"]);
    set(rig.target(), "slack", &slack, &["--format=slack"]);
    rig.set_scripts(
        &format!("[ $CALL != 1 ] || ask '<!here> *which*?'; {APPEND}"),
        "",
    );
    let steps = reviewed([json!({"approve": "sign_off", "prompt": "Ship it?"})]);
    let asking = rig
        .run(steps)
        .args(["-d", "--title=<!channel> & co"])
        .json_run_id();
    rig.result(&asking);
    let answered = rig.go_on("continue", &asking, "This one.");
    all.request(4);
    rig.cli(&["reject", id(&answered), "Again."]).text();
    all.request(5);
    rig.cli(&["force-stop", id(&answered)]).text();
    all.request(6);

    let summarize = |request: &Received| {
        let event = request.json();
        format!(
            "{} {}",
            text(&event["type"]),
            event["data"]["reason"].as_str().unwrap_or("-")
        )
    };
    let events = |receiver: &Receiver| Vec::from_iter(receiver.requests().iter().map(summarize));
    assert_eq!(
        events(&all),
        [
            "run.started -",
            "run.waiting question",
            "run.started -",
            "run.waiting approval",
            "run.waiting approval",
            "run.failed force_stopped"
        ]
    );
    failures.request(2);
    assert_eq!(
        events(&failures),
        ["run.failed needs_answer", "run.failed force_stopped"]
    );
    let message = slack.request(1).json();
    assert_eq!(
        message["text"],
        "Waiting for an answer: &lt;!channel&gt; &amp; co"
    );
    assert_eq!(message["mrkdwn"], false);
    let inert = |text: &str| json!({"type": "plain_text", "text": text, "emoji": false});
    assert_eq!(
        message["blocks"][0]["text"],
        inert("Waiting for an answer: <!channel> & co")
    );
    assert_eq!(message["blocks"][1]["text"], inert("<!here> *which*?"));
    assert_contains(
        &message["blocks"][2],
        &format!("/ui/#/runs/{}|Run>", id(&asking)),
    );
}

#[test]
fn a_member_hears_only_of_their_own_runs_and_reaches_only_listed_private_hosts() {
    let [listed_host, other_host] = ["200 OK"; 2].map(Receiver::start);
    let target = Target::process(&["--allow-server-host", &listed_host.address]);
    let mut member = target.socket_for("ada --scope runs:read,runs:submit");
    let receiver = |url: String| json!({"name": "mine", "url": url});
    for (url, message) in [
        (
            format!("http://{}/a-secret-path", other_host.address),
            "is on a private network",
        ),
        (
            format!(
                "https://{}/a-secret-path",
                other_host.address.replace("127.0.0.1", "localhost")
            ),
            "is on a private network",
        ),
        ("hooks/a-secret-path".into(), "is not valid"),
        (
            "ftp://127.0.0.1/a-secret-path".into(),
            "does not start with",
        ),
        (
            "https://me:a-secret-path@127.0.0.1/".into(),
            "user name or password",
        ),
        (
            "https://127.0.0.1/a-secret-path and more".into(),
            "percent-encoded",
        ),
    ] {
        let (_, refusal) = member.refusal("notify/set", &receiver(url));
        assert!(
            refusal.contains(message) && !refusal.contains("a-secret-path"),
            "{refusal}"
        );
    }
    let mut params = receiver(format!(" http://{}/\n", listed_host.address));
    assert_eq!(member.call("notify/set", &params)["scope"], "user");
    params["scope"] = json!("org");
    member.assert_refused("notify/set", &params, "auth.forbidden", "only an admin");
    assert_eq!(
        target.client(&["notify", "list"]).json(),
        json!({"receivers": []})
    );

    target.succeeds(&Run::script("true"));
    let own = member.call("run/submit", &Run::script("true").0);
    assert_eq!(listed_host.request(1).json()["data"]["runId"], id(&own));
    assert!(other_host.requests().is_empty());
    assert_eq!(
        member.call("notify/remove", &json!({"name": "mine"})),
        json!({"deleted": true})
    );
}

#[test]
fn a_users_receiver_gets_only_what_its_key_can_read_and_ends_with_that_key() {
    let receiver = Receiver::start("200 OK");
    let target = Target::process(&["--allow-server-host", &receiver.address]);
    target.set_profile("granted", &Run::of([]));
    let limited = target.create_key("runs:read", &["--profile=granted"]);
    let mut unlimited = target.socket_for("ci --scope runs:read,runs:submit");
    let mut set = target.client(&["notify", "set", "mine", &receiver.url_flag()]);
    set.env("ZEROSHOT_API_KEY", text(&limited["key"])).text();

    target.result(&unlimited.call("run/submit", &Run::of([]).0));
    let visible = unlimited.call("profile/run", &graph::profile_run("granted"));
    assert_eq!(receiver.request(1).json()["data"]["runId"], id(&visible));
    target
        .client(&["key", "revoke", text(&limited["id"])])
        .text();
    unlimited.call("profile/run", &graph::profile_run("granted"));
    eventually("the receiver is disabled", || {
        unlimited.call("notify/list", &json!({}))["receivers"][0]["isDisabled"] == true
    });
    assert_eq!(receiver.requests().len(), 1);
}

#[test]
fn retry_after_holds_a_receivers_notifications_back_until_it_is_set_again() {
    let [limited, other] = ["429 Slow Down\r\nRetry-After: 600", "200 OK"].map(Receiver::start);
    let target = Target::process(&[]);
    set(&target, "limited", &limited, &[]);
    set(&target, "other", &other, &[]);
    target.succeeds(&Run::of([]));
    eventually("the refusal is recorded", || {
        listed(&target, "limited")["lastFailure"].is_object()
    });
    wait_for_next_second();
    target.succeeds(&Run::of([]));
    other.request(2);
    assert_eq!(
        (
            limited.requests().len(),
            listed(&target, "limited")["pending"].take()
        ),
        (1, json!(2))
    );
    set(&target, "limited", &other, &[]);
    other.request(4);
}
