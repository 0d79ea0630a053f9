//! Tests of the scheduler and the driver, with a real store and a fake executor.

mod fake;

use std::sync::atomic::Ordering;

use serde_json::json;
use zeroshot_protocol::status::State;

use self::fake::{Call, TestServer};

fn step(name: &str) -> serde_json::Value {
    json!({"step": name, "run": "true"})
}

#[tokio::test]
async fn a_run_is_prepared_executed_in_order_and_cleaned_up() {
    let mut server = TestServer::new(1).await;
    let run = server.submit([step("first"), step("second")]).await;
    server.start();

    assert_eq!(server.next_call().await, Call::Prepare(run.clone()));
    for node in ["first", "second"] {
        let turn = server.next_turn(node).await;
        // The driver commits before it acts.
        assert_eq!(server.active_nodes(&run).await, [node]);
        turn.answer();
    }
    assert_eq!(server.next_call().await, Call::Cleanup(run.clone()));
    server.wait_for(&run, State::Succeeded).await;
}

#[tokio::test]
async fn a_queued_run_waits_for_a_slot_but_can_be_stopped_without_one() {
    let mut server = TestServer::new(1).await;
    let running = server.submit([step("work")]).await;
    let stopped = server.submit([step("never")]).await;
    let waiting = server.submit([step("later")]).await;
    server.start();
    let turn = server.next_turn("work").await;

    server.stop(&stopped).await;
    server.wait_for(&stopped, State::Failed).await;
    assert_eq!(server.state(&waiting).await, State::Queued);

    turn.answer();
    server.wait_for(&running, State::Succeeded).await;
    server.next_turn("later").await.answer();
    server.wait_for(&waiting, State::Succeeded).await;
}

#[tokio::test]
async fn a_stop_cancels_the_running_turn() {
    let mut server = TestServer::new(1).await;
    let run = server.submit([step("work")]).await;
    server.start();
    let _turn = server.next_turn("work").await;

    server.stop(&run).await;
    server.wait_for(&run, State::Failed).await;
    assert_eq!(server.failure_reason(&run).await, "force_stopped");
}

#[tokio::test]
async fn after_a_restart_the_same_turn_is_requested_again_without_a_new_preparation() {
    let mut server = TestServer::new(1).await;
    let run = server.submit([step("work")]).await;
    server.start();
    let before = server.next_turn("work").await;

    server.restart().await;
    assert_eq!(server.next_call().await, Call::DetectLosses(run.clone()));
    let after = server.next_turn("work").await;
    assert_eq!(after.id, before.id);
    after.answer();
    server.wait_for(&run, State::Succeeded).await;
}

#[tokio::test]
async fn a_write_is_confirmed_only_while_the_run_is_not_ending() {
    let mut server = TestServer::new(1).await;
    let run = server.submit([step("work")]).await;
    server.start();
    let turn = server.next_turn("work").await;
    assert!(turn.driver.confirm_ownership(false).await.is_some());

    // The scheduler is not told, as when the stop has come through another server.
    server.record_stop(&run).await;
    assert!(turn.driver.confirm_ownership(false).await.is_none());
}

#[tokio::test]
async fn a_run_whose_executor_cannot_be_created_fails_and_frees_its_slot() {
    let mut server = TestServer::new(1).await;
    server.executors.is_broken.store(true, Ordering::Relaxed);
    let broken = server.submit([step("work")]).await;
    server.start();
    server.wait_for(&broken, State::Failed).await;
    assert_eq!(server.failure_reason(&broken).await, "runtime_failed");

    server.executors.is_broken.store(false, Ordering::Relaxed);
    let next = server.submit([step("work")]).await;
    server.next_turn("work").await.answer();
    server.wait_for(&next, State::Succeeded).await;
}

#[tokio::test]
async fn a_run_whose_turn_keeps_panicking_fails() {
    let mut server = TestServer::new(1).await;
    server.executors.turns_panic.store(true, Ordering::Relaxed);
    let run = server.submit([step("work")]).await;
    server.start();
    server.wait_for(&run, State::Failed).await;
    assert_eq!(server.failure_reason(&run).await, "runtime_failed");
}

#[tokio::test]
async fn a_removal_that_hangs_or_fails_holds_up_neither_runs_nor_other_removals() {
    let mut server = TestServer::new(1).await;
    let [_hangs, _fails, removable] = server.executors.add_leftovers();
    server.start();
    assert_eq!(server.next_call().await, Call::Remove(removable));

    let run = server.submit([step("work")]).await;
    server.next_turn("work").await.answer();
    server.wait_for(&run, State::Succeeded).await;
}

#[tokio::test]
async fn a_run_that_waited_for_a_slot_still_waits_after_a_restart() {
    let mut server = TestServer::new(1).await;
    let waiting = server.submit([step("deliver"), step("repair")]).await;
    server.start();
    let delivery = server.next_turn("deliver").await;
    delivery.wait_for_forge().await;
    server.submit([step("work")]).await;
    let _work = server.next_turn("work").await;
    delivery.answer();
    while server.active_nodes(&waiting).await != ["repair"] {
        tokio::task::yield_now().await;
    }

    server.restart().await;
    let work = server.next_turn("work").await;
    server.assert_no_turn().await;
    work.answer();
    server.next_turn("repair").await.answer();
    server.wait_for(&waiting, State::Succeeded).await;
}
