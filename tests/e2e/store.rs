//! Tests of the store's API. Each runs on SQLite and on a real Postgres.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use zeroshot_ledger::{Fact, LogBatch, Offsets, TurnId};
use zeroshot_protocol::api::Search;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::ids::{Cursor, ExecutionId, RunId};
use zeroshot_protocol::keys::{Grants, KeyInfo, Scope};
use zeroshot_protocol::network::MAX_HOSTS;
use zeroshot_protocol::status::{Level, Record, RunHeader, RunResult, Speaker, Status};
use zeroshot_protocol::submission::Submit;
use zeroshot_protocol::teams::SetTeam;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::*;

use crate::support::postgres::Postgres;
use crate::support::{Run, Value, json};

macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn sqlite() {
                let directory = tempfile::Builder::new().prefix("odd ?#% name").tempdir().unwrap();
                let file = directory.path().join("test.sqlite");
                migrated(Store::sqlite(&file).await).await;
                super::$test(migrated(Store::sqlite(&file).await).await).await;
            }

            #[tokio::test]
            async fn postgres() {
                let postgres = Postgres::start();
                migrated(Store::postgres(&postgres.url).await).await;
                super::$test(migrated(Store::postgres(&postgres.url).await).await).await;
            }
        }
    )*};
}

on_both_databases!(
    an_id_or_a_teams_submission_key_is_taken_once,
    each_run_is_claimed_once_in_order,
    teams_take_turns_within_their_limits,
    an_append_is_atomic_and_follows_the_head,
    a_search_filters_and_treats_wildcards_as_text,
    a_key_is_found_listed_and_revoked,
    only_one_of_several_writers_with_the_same_precondition_stores_a_profile,
    a_request_that_is_under_way_adds_nothing_after_its_key_is_purged,
    a_failed_run_has_one_successor_which_takes_over_its_packs,
    only_a_server_with_a_steady_lease_requeues_an_expired_servers_runs,
    learned_hosts_are_kept_apart_limited_and_forgotten,
);

const TEAM: &str = "team";
const HOUR: Duration = Duration::from_secs(3600);

async fn migrated(store: Result<Store, Error>) -> Store {
    let store = store.unwrap();
    store.migrate().await.unwrap();
    store
}

fn event() -> AuditEvent {
    AuditEvent {
        action: "test".into(),
        ..AuditEvent::default()
    }
}

fn member_of(team: &Name) -> Viewer<'_> {
    static NONE: LazyLock<Grants> = LazyLock::new(Grants::default);
    Viewer {
        team: Some(team),
        grants: &NONE,
    }
}

fn new_run(team: &'static str, title: &str) -> NewRun {
    let submission = serde_json::from_value::<Submit>(Run::of([]).0)
        .unwrap()
        .submission;
    let admitted = zeroshot_engine::check::admit(
        submission.graph,
        submission.runtime,
        submission.initial_input,
    )
    .unwrap();
    NewRun {
        team: Name::known(team),
        submitter: UserId::first(Label::known("ci")),
        submission_key: submission.submission_key.to_string(),
        digest: "digest".into(),
        header: RunHeader {
            run_id: RunId::generate(),
            title: title.parse().unwrap(),
            source: None,
            size: Default::default(),
        },
        definition: Definition {
            admitted: Arc::new(admitted),
            environment: Default::default(),
            environment_policy: Default::default(),
            attachments: Vec::new(),
            held_out: Vec::new(),
            resume_state: Default::default(),
            profile: None,
            used_connections: Default::default(),
            branch_run_id: RunId::generate(),
            budget: Default::default(),
            delivery: Default::default(),
            key_limit: Default::default(),
            first_submitter: UserId::first(Label::known("ci")),
            forge_users: Default::default(),
            has_foreign_secrets: Some(false),
        },
        encrypted_secrets: vec![0, 1, 255],
        predecessor: None,
        links: Default::default(),
        is_blocked: false,
        start_by: None,
    }
}

async fn insert(store: &Store, run: NewRun) -> RunNumber {
    assert!(store.insert_run(&run, event()).await.unwrap());
    store
        .run(member_of(&run.team), &run.header.run_id)
        .await
        .unwrap()
        .unwrap()
        .number
}

async fn join(store: &Store, id: &str, lease: Duration) {
    assert!(
        store
            .join(&ServerLease {
                id: id.into(),
                master_key_digest: "key".into(),
                duration: lease
            })
            .await
            .unwrap()
    );
}

async fn an_id_or_a_teams_submission_key_is_taken_once(store: Store) {
    let first = new_run(TEAM, "first");
    assert!(store.insert_run(&first, event()).await.unwrap());
    let same_key = |team| NewRun {
        submission_key: first.submission_key.clone(),
        ..new_run(team, "again")
    };
    assert!(!store.insert_run(&same_key(TEAM), event()).await.unwrap());
    assert!(store.insert_run(&same_key("other"), event()).await.unwrap());
    assert!(
        !store
            .insert_run(
                &NewRun {
                    header: first.header.clone(),
                    ..new_run(TEAM, "again")
                },
                event()
            )
            .await
            .unwrap()
    );
    let submitted = store
        .submitted(&first.team, &first.submission_key)
        .await
        .unwrap();
    assert_eq!(
        submitted,
        Some(Submitted {
            run_id: first.header.run_id.clone(),
            digest: "digest".into()
        })
    );
    assert_eq!(
        store
            .run(member_of(&Name::known("other")), &first.header.run_id)
            .await
            .unwrap(),
        None
    );
}

async fn each_run_is_claimed_once_in_order(store: Store) {
    let mut runs = Vec::new();
    for _ in 0..12 {
        runs.push(insert(&store, new_run(TEAM, "run")).await);
    }
    for server in ["a", "b", "draining"] {
        join(&store, server, HOUR).await;
    }
    store.drain("draining", event()).await.unwrap();
    assert_eq!(store.claim_next("draining").await.unwrap(), None);
    assert_eq!(store.claim_next("a").await.unwrap(), Some(runs[0]));
    store
        .send_command(runs[11], &zeroshot_store::Command::Stop, event())
        .await
        .unwrap();
    let assigned_runs = store
        .assigned_runs("a")
        .await
        .unwrap()
        .into_iter()
        .map(|assigned| (assigned.run, assigned.is_claimed, assigned.has_stop_command));
    assert_eq!(
        assigned_runs.collect::<Vec<_>>(),
        [(runs[0], true, false), (runs[11], false, true)]
    );
    assert!(store.claim(runs[11], "a").await.unwrap());
    assert!(!store.claim(runs[11], "b").await.unwrap());

    let mut rivals = tokio::task::JoinSet::new();
    for _ in 0..16 {
        let store = store.clone();
        rivals.spawn(async move { store.claim_next("b").await.unwrap() });
    }
    let claimed: Vec<_> = rivals.join_all().await.into_iter().flatten().collect();
    assert!(claimed.len() == 10 && runs[1..11].iter().all(|run| claimed.contains(run)));
    assert!(!store.has_waiting_runs().await.unwrap());
}

async fn teams_take_turns_within_their_limits(store: Store) {
    join(&store, "owner", HOUR).await;
    let limit = async |max_running, max_queued| {
        store
            .set_team(
                &SetTeam {
                    fixed_network: None,
                    delivery_profiles: None,
                    any_delivery: None,
                    images: None,
                    daily_limit: None,
                    name: Name::known("busy"),
                    max_running,
                    max_queued,
                },
                event(),
            )
            .await
            .unwrap()
    };
    limit(None, Some(500)).await;
    let mut busy = Vec::new();
    for _ in 0..500 {
        busy.push(insert(&store, new_run("busy", "run")).await);
    }
    assert!(matches!(
        store.insert_run(&new_run("busy", "run"), event()).await,
        Err(Error::QueueFull(500))
    ));

    // Simulate a single slot: each run ends before the next one is claimed.
    let quiet = [
        insert(&store, new_run("quiet", "run")).await,
        insert(&store, new_run("quiet", "run")).await,
    ];
    for expected in [busy[0], quiet[0], busy[1], quiet[1], busy[2]] {
        assert_eq!(store.claim_next("owner").await.unwrap(), Some(expected));
        fail(&store, expected).await;
    }

    limit(Some(3), None).await;
    let rivals = (0..16).map(|_| {
        let store = store.clone();
        async move { store.claim_next("owner").await.unwrap() }
    });
    let claimed = tokio::task::JoinSet::from_iter(rivals).join_all().await;
    assert_eq!(claimed.iter().flatten().count(), 3);
    let team = store.teams_in_serving_order().await.unwrap().pop().unwrap();
    assert_eq!((team.running, team.queued, team.max_queued), (3, 494, 500));
}

async fn an_append_is_atomic_and_follows_the_head(store: Store) {
    let run = insert(&store, new_run(TEAM, "run")).await;
    store.claim(run, "owner").await.unwrap();
    let entry = |cursor, body| Entry {
        cursor: Cursor(cursor),
        at: Timestamp(7),
        body,
    };
    let turn = TurnId {
        execution: ExecutionId(1),
        number: 0,
    };
    let offsets = Offsets {
        stdout: 3,
        stderr: 4,
        text: 5,
    };
    let records = Record::lines(Level::Info, Speaker::Agent, "one\ntwo");
    let logs = LogBatch {
        at: Timestamp(7),
        execution: Some(turn.execution),
        records,
        logged_up_to: Some((turn, offsets)),
    };
    let opening = [
        entry(1, Body::Fact(Fact::Claimed)),
        entry(3, Body::Logs(logs)),
    ];

    assert!(matches!(
        store.append(run, "rival", &opening).await,
        Err(Error::WriteConflict)
    ));
    let twice = [opening[0].clone(), opening[0].clone()];
    assert!(matches!(
        store.append(run, "owner", &twice).await,
        Err(Error::Database(_))
    ));
    store.append(run, "owner", &opening).await.unwrap();
    assert!(matches!(
        store.append(run, "owner", &opening).await,
        Err(Error::WriteConflict)
    ));
    assert_eq!(
        store
            .entries(run, Selection::Logs(None), Cursor(2), 9)
            .await
            .unwrap(),
        opening[1..]
    );
    assert_eq!(
        store
            .entries(run, Selection::Logs(Some(ExecutionId(2))), Cursor(0), 9)
            .await
            .unwrap(),
        []
    );
    assert_eq!(store.logged_offsets(run, turn).await.unwrap(), offsets);
    assert_eq!(
        store
            .run_record(run)
            .await
            .unwrap()
            .encrypted_secrets
            .unwrap(),
        [0, 1, 255]
    );

    // Postgres refuses NUL in text, and a stored value may nest more deeply than a request may.
    let output = (0..150).fold(json!("a\0b"), |inner, _| Value::Array(vec![inner]));
    let finished = Status::Finished {
        terminal_result: RunResult::Succeeded { output },
        metadata: None,
    };
    store
        .append(run, "owner", &[entry(4, Body::Status(finished.clone()))])
        .await
        .unwrap();
    let record = store.run_record(run).await.unwrap();
    assert_eq!((record.status, record.encrypted_secrets), (finished, None));
    assert_eq!(
        store.head(run).await.unwrap(),
        Head {
            cursor: Cursor(4),
            is_finished: true
        }
    );
    assert_eq!(store.assigned_runs("owner").await.unwrap(), []);
}

async fn a_search_filters_and_treats_wildcards_as_text(store: Store) {
    let mut sourced = new_run(TEAM, "Émile's fix");
    let source = json!({"repository": "acme/app", "branch": "main", "revision": "1".repeat(40)});
    sourced.header.source = serde_json::from_value(source).unwrap();
    insert(&store, sourced).await;
    let middle = insert(&store, new_run(TEAM, "100% done!")).await;
    insert(&store, new_run(TEAM, "1000 done")).await;
    insert(&store, new_run("other", "1000 done")).await;
    for (search, before, titles) in [
        (json!({}), None, &["1000 done", "100% done!"][..]),
        (json!({}), Some(middle), &["Émile's fix"]),
        (json!({"title": "0%"}), None, &["100% done!"]),
        (json!({"title": "e!"}), None, &["100% done!"]),
        (json!({"title": "_"}), None, &[]),
        (
            json!({
                "title": "éMILE'",
                "repository": "acme/app",
                "branch": "main",
                "submitter": "ci",
                "state": "queued",
            }),
            None,
            &["Émile's fix"],
        ),
        (json!({"state": "failed"}), None, &[]),
        (json!({"since": Timestamp::now().0 + 1000}), None, &[]),
    ] {
        let found = store
            .search(
                member_of(&Name::known(TEAM)),
                &serde_json::from_value::<Search>(search.clone()).unwrap(),
                before,
                2,
            )
            .await
            .unwrap();
        assert_eq!(
            found
                .iter()
                .map(|run| run.summary.run.header.title.as_str())
                .collect::<Vec<_>>(),
            titles,
            "{search}"
        );
    }
}

fn key_info() -> KeyInfo {
    KeyInfo {
        id: "0123456789abcdef".parse().unwrap(),
        name: Label::known("ci"),
        team: Name::known(TEAM),
        scopes: vec![Scope::RunsRead],
        grants: serde_json::from_value(
            json!({"repositories": ["acme/app"], "profiles": ["review"]}),
        )
        .unwrap(),
        created_at: Timestamp(1),
        expires_at: Timestamp(1 << 41),
        last_used_at: None,
        revoked_at: None,
        replaced_by: None,
        kind: Default::default(),
        created_by: None,
        renewable_until: None,
        job: None,
    }
}

async fn a_request_that_is_under_way_adds_nothing_after_its_key_is_purged(store: Store) {
    let key = UnsavedKey {
        info: key_info(),
        hash: "hash".into(),
    };
    store.insert_key(&key, None, event()).await.unwrap();
    let by_key = || AuditEvent {
        key_id: Some(key.info.id.clone()),
        ..event()
    };
    assert!(
        store
            .insert_run(&new_run(TEAM, "before"), by_key())
            .await
            .unwrap()
    );
    let removal = UserRemoval {
        team: &key.info.team,
        user: &UserId::first(key.info.name.clone()),
        remover: &key.info.id,
        hand_over: true,
        blocks_account: false,
        is_dry_run: false,
    };
    store.remove_user(removal, event()).await.unwrap();
    let late = store.insert_run(&new_run(TEAM, "after"), by_key()).await;
    assert!(matches!(late, Err(Error::KeyRevoked)));
}

async fn a_key_is_found_listed_and_revoked(store: Store) {
    let mut info = key_info();
    store
        .insert_key(
            &UnsavedKey {
                info: info.clone(),
                hash: "hash".into(),
            },
            None,
            event(),
        )
        .await
        .unwrap();
    assert_eq!(store.keys(None).await.unwrap(), [info.clone()]);
    assert_eq!(store.keys(Some(&Name::known("other"))).await.unwrap(), []);
    let used = Timestamp(1 << 40);
    let revoked = Timestamp((1 << 40) + 1);
    store.record_key_use(&info.id, used).await.unwrap();
    store.revoke_key(&info.id, revoked, event()).await.unwrap();
    store
        .revoke_key(&info.id, Timestamp(1 << 41), event())
        .await
        .unwrap();
    info.last_used_at = Some(used);
    info.revoked_at = Some(revoked);
    assert_eq!(store.key(&info.id).await.unwrap().unwrap().info, info);
    assert_eq!(store.keys_changed_since(revoked).await.unwrap(), [info]);
    assert_eq!(
        store.keys_changed_since(Timestamp(1 << 41)).await.unwrap(),
        []
    );
}

async fn only_one_of_several_writers_with_the_same_precondition_stores_a_profile(store: Store) {
    let race = async |revision: Option<&String>, round: &str| {
        let writers = (0..8).map(|writer| {
            let admitted = new_run(TEAM, "run").definition.admitted;
            let body = ProfileBody {
                graph: admitted.graph().clone(),
                runtime: admitted.plan().clone(),
                environment: None,
                text: Some(format!("{round} {writer}")),
                author: AccessLevel::Admin,
            };
            let write = ProfileWrite {
                name: "review".parse().unwrap(),
                body,
                set_default: false,
                precondition: revision
                    .cloned()
                    .map_or(Precondition::Absent, Precondition::Revision),
            };
            let owner_scope = OwnerScope {
                team: Name::known(TEAM),
                user: None,
            };
            let store = store.clone();
            async move { store.set_profile(&owner_scope, write, event()).await }
        });
        let results = tokio::task::JoinSet::from_iter(writers).join_all().await;
        let stored: Vec<_> = results.into_iter().flatten().collect();
        assert_eq!(stored.len(), 1);
        stored[0].revision.clone()
    };
    let created = race(None, "create").await;
    assert_ne!(race(Some(&created), "edit").await, created);
    assert_eq!(
        store
            .audit_entries(&Default::default(), 100)
            .await
            .unwrap()
            .len(),
        2
    );
}

async fn fail(store: &Store, run: RunNumber) {
    let result = RunResult::Failed {
        reason: Name::known("failed"),
        context: None,
    };
    let body = Body::Status(Status::Finished {
        terminal_result: result,
        metadata: None,
    });
    store.claim(run, "owner").await.unwrap();
    store
        .append(
            run,
            "owner",
            &[Entry {
                cursor: Cursor(1),
                at: Timestamp(0),
                body,
            }],
        )
        .await
        .unwrap();
}

async fn a_failed_run_has_one_successor_which_takes_over_its_packs(store: Store) {
    let first = new_run(TEAM, "first");
    let lineage = first.header.run_id.clone();
    let pack = "1".repeat(40).parse().unwrap();
    let successor = || NewRun {
        predecessor: Some(Predecessor {
            id: lineage.clone(),
            lineage: lineage.clone(),
        }),
        ..new_run(TEAM, "next")
    };
    let has_secrets = async |run| {
        store
            .run_record(run)
            .await
            .unwrap()
            .encrypted_secrets
            .is_some()
    };
    let first = insert(&store, first).await;
    for _ in 0..2 {
        store
            .put_pack_part(&lineage, &pack, 0, &[0, 255])
            .await
            .unwrap();
    }
    assert!(
        !store.insert_run(&successor(), event()).await.unwrap()
            && !store.discard(first, event()).await.unwrap()
    );

    fail(&store, first).await;
    assert!(has_secrets(first).await);
    let second = insert(&store, successor()).await;
    assert!(
        !store.insert_run(&successor(), event()).await.unwrap()
            && !store.discard(first, event()).await.unwrap()
    );
    assert!(!has_secrets(first).await);
    assert_eq!(
        store.pack_part(&lineage, &pack, 0).await.unwrap(),
        Some(vec![0, 255])
    );

    fail(&store, second).await;
    for (days, are_kept) in [(6, true), (7, false)] {
        store
            .erase_expired_secrets(Timestamp(0).plus(HOUR * 24 * days))
            .await
            .unwrap();
        assert_eq!(has_secrets(second).await, are_kept);
    }
    assert!(store.discard(second, event()).await.unwrap());
    assert_eq!(store.pack_part(&lineage, &pack, 0).await.unwrap(), None);
}

async fn only_a_server_with_a_steady_lease_requeues_an_expired_servers_runs(store: Store) {
    for (owner, lease) in [("silent", Duration::from_millis(1)), ("alive", HOUR)] {
        join(&store, owner, lease).await;
        store
            .claim(insert(&store, new_run(TEAM, "run")).await, owner)
            .await
            .unwrap();
    }
    join(&store, "judge", HOUR).await;
    join(&store, "unsteady", Duration::from_millis(1)).await;
    while store.is_alive("unsteady").await.unwrap() == Some(true)
        || store.is_alive("silent").await.unwrap() == Some(true)
    {}
    assert!(store.renew_lease("unsteady").await.unwrap());
    assert_eq!(store.requeue_orphaned_runs("unsteady").await.unwrap(), 0);
    while store.requeue_orphaned_runs("judge").await.unwrap() == 0 {}
    assert_eq!(store.claim_next("silent").await.unwrap(), None);
    assert!(store.claim_next("judge").await.unwrap().is_some());
    assert_eq!(
        (
            store.assigned_runs("silent").await.unwrap().len(),
            store.assigned_runs("alive").await.unwrap().len()
        ),
        (0, 1)
    );
}

async fn learned_hosts_are_kept_apart_limited_and_forgotten(store: Store) {
    let (team, other) = (Name::known(TEAM), Name::known("other"));
    for name in [TEAM, "other"] {
        insert(&store, new_run(name, "run")).await;
    }
    let learn = async |team, scope, number: usize| {
        let host = format!("host{number}.example.test").parse().unwrap();
        store.learn_host(team, scope, &host).await.unwrap();
    };
    let count = async |team, scope| store.learned_hosts(team, scope).await.unwrap().len();
    for number in 0..=MAX_HOSTS {
        learn(&team, "full", number).await;
        learn(&team, "repeated", 0).await;
    }
    learn(&other, "full", 0).await;
    assert_eq!(count(&team, "full").await, MAX_HOSTS);
    assert_eq!(count(&team, "repeated").await, 1);

    store
        .advance_cache_generation(&team, event())
        .await
        .unwrap();
    assert_eq!(count(&team, "full").await, 0);
    assert_eq!(count(&other, "full").await, 1);
}
