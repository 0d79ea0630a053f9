//! Kills three servers at random while their triggers fire and their notifications are sent.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::time::DateTime;

use super::*;
use crate::chaos::setting;
use crate::support::postgres::Postgres;

const TICK_SECONDS: u64 = 2;

#[test]
fn three_servers_on_postgres_start_one_run_for_each_tick_and_label_and_lose_no_notification() {
    let kills = setting("ZEROSHOT_CHAOS_KILLS", 12);
    let seed = setting("ZEROSHOT_CHAOS_SEED", 1);
    let random = &mut fastrand::Rng::with_seed(seed);
    let postgres = Postgres::start();
    let forge = Forge::start("github");
    let receiver = Receiver::start("200 OK");
    let first = forge.target_with_token(&["--database", &postgres.url, "--lease=4s"]);
    let url = receiver.url_flag();
    let set_receiver = |server: &Target| {
        server
            .client(&[
                "notify",
                "set",
                "all",
                &url,
                "--on=started,succeeded,failed",
            ])
            .text()
    };
    set_receiver(&first);
    let every = format!("--every={TICK_SECONDS}s");
    for (name, flags) in [
        ("tick", [&every, "--task=Tidy up."]),
        ("label", ["--label=agent", "--poll=1s"]),
    ] {
        first.store_script(name, "true");
        first
            .set_trigger(name, &forge.url, &flags)
            .arg("--max-runs-per-hour=100000")
            .text();
    }
    let mut servers = [first.peer(), first.peer(), first];

    // A trigger shows only its latest firings, so they are collected along the way.
    let mut firings = BTreeMap::new();
    let mut collect = |server: &Target| {
        for name in ["tick", "label"] {
            for firing in server.firings(name) {
                let key = (name, format!("{} {}", firing["at"], firing["cause"]));
                firings.insert(key, firing);
            }
        }
    };
    for _ in 0..kills {
        forge.label(
            forge.open_issue("writer", "Export CSV", ""),
            "writer",
            "agent",
        );
        receiver.answer_with(if random.u8(..5) == 0 {
            "503 Unavailable"
        } else {
            "200 OK"
        });
        std::thread::sleep(Duration::from_millis(random.u64(..1500)));
        let victim = &mut servers[random.usize(..3)];
        victim.kill();
        victim.start();
        collect(victim);
    }
    let server = &servers[0];
    server.client(&["trigger", "pause", "tick"]).text();
    receiver.answer_with("200 OK");
    eventually("the last label has fired", || {
        json!(server.firings("label"))
            .to_string()
            .contains(&format!("#{kills}\""))
    });
    wait_for_next_second();
    collect(server);

    let of = |trigger| {
        firings
            .iter()
            .filter(move |((name, _), _)| *name == trigger)
            .map(|(_, one)| one)
    };
    assert!(of("label").all(|firing| firing["outcome"] == "started"));
    assert_eq!(of("label").count() as u64, kills);
    let time = |firing: &Value| {
        DateTime::try_from(text(&firing["at"]).to_owned())
            .unwrap()
            .0
    };
    let ticks = Vec::from_iter(of("tick"));
    for pair in ticks.windows(2) {
        let is_next = time(pair[1]).since(time(pair[0])) == Duration::from_secs(TICK_SECONDS);
        assert!(
            is_next || pair[0]["reason"].to_string().contains("were missed"),
            "{pair:?}"
        );
    }
    for reason in ticks.iter().filter_map(|tick| tick["reason"].as_str()) {
        assert!(
            reason.contains("was still going") || reason.contains("were missed"),
            "{reason}"
        );
    }
    let started: BTreeSet<_> = firings
        .values()
        .filter_map(|firing| firing["runId"].as_str())
        .collect();
    assert_eq!(
        started.len(),
        server.run_count(),
        "a run has no firing of its own"
    );
    assert!(started.len() as u64 > kills, "no tick has started a run");

    for run in &started {
        server.log_of_success(&json!({"runId": run}));
    }
    // Setting the receiver again makes what it has refused due at once.
    set_receiver(server);
    eventually("every notification has arrived", || {
        server.client(&["notify", "list"]).json()["receivers"][0]["pending"] == 0
    });
    let mut ids = BTreeMap::<_, BTreeSet<_>>::new();
    for request in receiver
        .requests()
        .into_iter()
        .filter(|request| request.was_accepted)
    {
        let event = request.json();
        let key = (
            event["data"]["runId"].to_string(),
            event["type"].to_string(),
        );
        ids.entry(key)
            .or_default()
            .insert(request.headers["webhook-id"].clone());
    }
    assert_eq!(ids.len(), 2 * started.len());
    assert!(
        ids.values().all(|ids| ids.len() == 1),
        "an event has two ids"
    );
    eventually("each issue's comment says that its run is done", || {
        let comments = forge.status_comments();
        comments.len() as u64 == kills && comments.iter().all(|body| body.contains("is done"))
    });
    let skipped = ticks
        .iter()
        .filter(|tick| tick["outcome"] == "skipped")
        .count();
    println!(
        "seed {seed}: {kills} kills, {} ticks ({skipped} skipped), {} runs, {} requests for {} notifications",
        ticks.len(),
        started.len(),
        receiver.requests().len(),
        ids.len()
    );
}
