//! Limits on sockets, subscriptions, requests and failed sign-ins, which keep one client from
//! starving the others.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn a_keys_sockets_subscriptions_and_request_rate_are_limited() {
    let target = Target::process(&[
        "--max-sockets",
        "3",
        "--max-subscriptions",
        "1",
        "--max-request-rate",
        "3",
    ]);
    let run = target.submit(&Run::of([Node::idle("work")]));
    let key = target.key_for("greedy --scope runs:read");
    let open = || target.socket_with(&key);
    let following = open().unwrap().subscribe("run/logs", &run);
    let mut second = open().unwrap();
    let _third = open().unwrap();
    assert_eq!(open().err(), Some((429, "limit.sockets".into())));
    second.assert_refused("run/watch", &run, "limit.subscriptions", "limit of 1");
    let over_http = target
        .http("GET", &format!("/runs/{}/logs", id(&run)), Some(&key))
        .send()
        .unwrap();
    assert_eq!(over_http.status(), 429);

    drop(following);
    let _fourth = std::iter::repeat_with(open).find_map(Result::ok).unwrap();
    let limited = (0..1000)
        .find_map(|_| second.try_call("run/status", &run).err())
        .unwrap();
    assert_eq!(limited["data"]["code"], "limit.rate");
    target.logs(&run).until("ready");
    eventually("the key may subscribe again", || {
        target
            .http("GET", &format!("/runs/{}/logs", id(&run)), Some(&key))
            .send()
            .unwrap()
            .status()
            == 200
    });
}

/// Returns a well-formed key, so that only a look-up can show that it is invalid.
fn made_up_key(number: u64) -> String {
    use sha2::{Digest, Sha256};
    let secret = Sha256::digest(number.to_be_bytes());
    let id = Sha256::new_with_prefix("zsk_")
        .chain_update(secret)
        .finalize();
    format!("zsk_{}_{secret:x}", &format!("{id:x}")[..16])
}

#[test]
fn a_flood_of_wrong_keys_is_slowed_and_right_ones_from_the_same_address_are_not() {
    let target = Target::process(&["--max-failed-sign-ins", "5"]);
    let unused = target.key_for("dev --scope runs:read");
    let is_over = AtomicBool::new(false);
    let sent = AtomicU64::new(0);
    let flood = || {
        let mut codes = BTreeSet::new();
        while !is_over.load(Ordering::Relaxed) {
            let key = made_up_key(sent.fetch_add(1, Ordering::Relaxed));
            codes.insert(target.socket_with(&key).err().unwrap());
        }
        codes
    };
    let since = Instant::now();
    let codes: BTreeSet<_> = std::thread::scope(|threads| {
        let floods: Vec<_> = (0..64).map(|_| threads.spawn(flood)).collect();
        eventually("the flood is under way", || {
            sent.load(Ordering::Relaxed) >= 64 + 5
        });
        let new = target.key_for("new --scope runs:read");
        let served = [&unused, &new].map(|key| target.socket_with(key).is_ok());
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(served, [true, true]);
        floods
            .into_iter()
            .flat_map(|flood| flood.join().unwrap())
            .collect()
    });
    assert_eq!(
        codes,
        [(401, "auth.invalid".into()), (429, "auth.throttled".into())].into()
    );
    let sent = sent.into_inner();
    assert!(
        Duration::from_secs(2) * (sent as u32 - 5) / 64 <= since.elapsed(),
        "{sent}"
    );

    let entries = target.client(&["audit", "--refusals"]).json()["entries"].take();
    let counts = field_values(&entries, "count");
    assert!(counts.as_array().unwrap().len() <= 4, "{entries}");
    assert_eq!(
        counts
            .as_array()
            .unwrap()
            .iter()
            .map(|count| count.as_u64().unwrap())
            .sum::<u64>(),
        sent
    );
}
