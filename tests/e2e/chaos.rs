//! Kills the server at random moments under load, and then checks the record of every run.

use std::time::Duration;

use crate::support::model::Model;
use crate::support::postgres::Postgres;
use crate::support::workload::Workload;
use crate::support::*;

/// The number of runs kept in progress. It is enough to fill every slot and keep some runs queued.
const UNFINISHED_RUNS: usize = 6;

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn on_sqlite() {
    survive_random_kills(false, &[]);
}

#[test]
fn on_postgres() {
    let postgres = Postgres::start();
    survive_random_kills(false, &["--database", &postgres.url]);
}

#[test]
fn in_docker() {
    survive_random_kills(true, &[]);
}

#[test]
fn in_docker_agents_outlast_kills_in_the_middle_of_their_model_calls() {
    let mut target = Target::docker(&[]);
    // One call is cut before its response begins, and one in the middle of its stream.
    let turns = json!([
        {"shell": "echo once >> made"},
        {"delay": 600, "text": ""},
        {"shell": "true"},
        {"text": "Thinking.", "stall": 600},
        {"shell": "wc -l < made | sed 's/^/lines: /'"},
        {"answer": {"response": null}},
    ]);
    let agents = ["claude", "codex", "copilot"].map(|harness| {
        let model = Model::serve(json!([{"name": "work", "times": 1, "turns": turns}]));
        let run = Run::of([Node::step("work", "").by_agent(harness, "gateway", "Work.")]);
        (
            target.submit(&run.with_param("connections", model.as_gateway())),
            model,
        )
    });
    for calls in [2, 4] {
        for (_, model) in &agents {
            eventually("the agent is in its call", || {
                model.requests("work").len() == calls
            });
        }
        std::thread::sleep(Duration::from_millis(300));
        target.kill();
        // The agents retry meanwhile, and their forwarders hold those connections.
        std::thread::sleep(Duration::from_secs(3));
        target.start();
    }
    for (run, model) in &agents {
        let log = target.log_of_success(run);
        assert_eq!(log.matches("work started").count(), 1, "{log}");
        assert_contains(&log, "\nlines: 1");
        assert_eq!(model.requests("work").len(), 6, "{log}");
        // The provider reports 100 for a call, and a cut call is estimated from its long request.
        let total = &target.usage(run)["total"];
        assert!(total["inputTokens"].as_u64().unwrap() > 1000, "{total}");
        assert_eq!(total["complete"], false);
    }
    target.assert_nothing_is_left();
}

fn survive_random_kills(is_docker: bool, arguments: &[&str]) {
    let serve: fn(&[&str]) -> Target = if is_docker {
        Target::docker
    } else {
        Target::process
    };
    let max_life_ms = if is_docker { 3000 } else { 800 };
    let kills = setting("ZEROSHOT_CHAOS_KILLS", 12);
    let seed = setting("ZEROSHOT_CHAOS_SEED", 1);
    let random = &mut fastrand::Rng::with_seed(seed);
    let workload = Workload::new();
    let [source, host] = workload.flags();
    let mut target = serve(&[arguments, &["--max-runs=4", &source, &host]].concat());
    let list = |target: &Target| {
        target.socket().call("run/list", &json!({}))["runs"]
            .as_array()
            .unwrap()
            .clone()
    };
    let mut acknowledged = Vec::new();
    let mut tasks = 0;

    for _ in 0..kills {
        let unfinished = list(&target)
            .iter()
            .filter(|run| run["status"]["phase"] != "finished")
            .count();
        let submissions = (unfinished..UNFINISHED_RUNS).map(|_| {
            tasks += 1;
            let run = workload.run(&format!("{tasks}-{}-{}", random.u8(..3), random.u8(..8)));
            let request = target
                .http("POST", "/native-v2/run", Some(&target.admin_key()))
                .json(&run.0);
            std::thread::spawn(move || request.send().and_then(|answer| answer.json::<Value>()))
        });
        let submissions: Vec<_> = submissions.collect();
        // The random factor is squared, so that many kills interrupt the recovery from the previous
        // kill.
        std::thread::sleep(Duration::from_millis(max_life_ms).mul_f64(random.f64().powi(2)));
        if random.u8(..4) == 0 {
            target.terminate()
        } else {
            target.kill()
        }
        acknowledged.extend(
            submissions
                .into_iter()
                .filter_map(|thread| thread.join().unwrap().ok()),
        );
        target.start();
    }

    let runs: Vec<_> = list(&target)
        .iter()
        .map(|run| json!({"runId": run["runId"]}))
        .collect();
    assert!(
        !acknowledged.is_empty() && acknowledged.iter().all(|run| runs.contains(run)),
        "{acknowledged:?}"
    );
    let counts: Vec<_> = runs
        .iter()
        .map(|run| workload.check(&target, run))
        .collect();
    assert_eq!(
        counts.iter().map(|(_, lost)| lost).sum::<usize>(),
        0,
        "a kill of the server loses no execution"
    );
    target.assert_nothing_is_left();
    let executions: usize = counts.iter().map(|(ended, _)| ended).sum();
    println!(
        "seed {seed}: {kills} kills, {} runs, {executions} executions",
        runs.len()
    );
}
