//! Coordinates the servers that share a database: joining, renewing the lease and draining.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio::time::{sleep, timeout};
use zeroshot_protocol::receipt::ReceiptSigner;
use zeroshot_store::{self as store, RECEIPT_KEY_PURPOSE, ServerLease, Store};

use crate::audit;
use crate::cipher::SecretCipher;
use crate::random::random;
use crate::scheduler::Scheduler;

const RENEWALS_PER_LEASE: u32 = 6;
const MIGRATION_POLL_INTERVAL: Duration = Duration::from_millis(500);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub const WRONG_MASTER_KEY_MESSAGE: &str = "this database is used with another master key; \
    copy master.key from a server that uses it, or finish an interrupted \
    `zeroshot target rotate-master-key`. If that key is lost, stop those servers and pass \
    `--new-master-key`, which fails the unfinished runs, invalidates the stored connections and \
    changes the key that signs receipts";

/// Brings the database to the current format, once no server of an older version is using it.
pub async fn migrate_when_alone(store: &Store, server_id: &str) -> Result<(), store::Error> {
    let mut has_warned = false;
    while store.is_outdated().await? && !store.time_until_alone(server_id).await?.is_zero() {
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                "waiting to upgrade the database until no server of an older version uses it; \
                 stop those servers"
            );
        }
        sleep(MIGRATION_POLL_INTERVAL).await;
    }
    store.migrate().await
}

/// Registers this server. Fails if its master key differs from the database's, since the server
/// could then decrypt no run's secrets, and would fail each run that it claimed.
pub async fn join(store: &Store, lease: &ServerLease, is_key_new: bool) -> anyhow::Result<()> {
    if let Some(lost_digest) = store.master_key_digest().await?
        && is_key_new
        && lost_digest != lease.master_key_digest
    {
        let new_digest = &lease.master_key_digest;
        let event = audit::command("target serve --new-master-key", "");
        store
            .change_master_key(&lease.id, &lost_digest, new_digest, |_, _| None, event)
            .await?;
    }
    ensure!(store.join(lease).await?, WRONG_MASTER_KEY_MESSAGE);
    Ok(())
}

/// Returns the signer for receipts. All servers of a database sign with the same key.
pub async fn receipt_signer(store: &Store, cipher: &SecretCipher) -> anyhow::Result<ReceiptSigner> {
    let new_key = cipher.encrypt(RECEIPT_KEY_PURPOSE, &random::<32>());
    let ciphertext = store.receipt_key(new_key).await?;
    let key = cipher
        .decrypt(RECEIPT_KEY_PURPOSE, &ciphertext)
        .context(WRONG_MASTER_KEY_MESSAGE)?;
    Ok(ReceiptSigner::new(&key))
}

/// Renews this server's lease, and requeues the runs of servers whose lease has expired. Returns
/// only when this server must exit, with the reason.
pub async fn renew_lease_periodically(
    store: &Store,
    lease: &ServerLease,
    scheduler: &Scheduler,
) -> anyhow::Error {
    let interval = lease.duration / RENEWALS_PER_LEASE;
    loop {
        sleep(interval).await;
        let renewal = async {
            let is_renewed = store.renew_lease(&lease.id).await?;
            let requeued = store.requeue_orphaned_runs(&lease.id).await?;
            Ok::<_, store::Error>((is_renewed, requeued))
        };
        match timeout(lease.duration, renewal).await {
            Ok(Ok((false, _))) => {
                return anyhow!(
                    "another server has started with the same server.id, or the master key has \
                     changed; give each server its own `--storage` and the current key"
                );
            }
            Ok(Ok((true, 0))) => {}
            Ok(Ok((true, requeued))) => {
                tracing::warn!(
                    "{requeued} runs of a server whose lease expired are back in the queue"
                );
                scheduler.wake_for_submission();
            }
            Ok(Err(error)) => tracing::error!("cannot renew the lease: {error}"),
            Err(_) => tracing::error!("cannot renew the lease: the database does not answer"),
        }
    }
}

/// Stops the server from claiming runs, and waits for its runs to finish or to wait for people.
/// `report` is called with the number of remaining runs whenever that changes.
pub async fn drain(store: &Store, id: &str, report: impl Fn(usize)) -> anyhow::Result<()> {
    store.drain(id, audit::command("target drain", id)).await?;
    let mut reported = None;
    loop {
        // The delay comes first, so that a claim which was under way is committed.
        sleep(DRAIN_POLL_INTERVAL).await;
        store::retry(|| store.requeue_idle_runs(id)).await?;
        let assigned = store::retry(|| store.assigned_runs(id)).await?;
        let left = assigned.iter().filter(|run| run.is_claimed).count();
        if left == 0 {
            return Ok(());
        }
        if reported.replace(left) != Some(left) {
            report(left);
        }
        ensure!(
            store::retry(|| store.is_alive(id)).await? == Some(true),
            "the server is not running, and has {left} unfinished runs; start it, and drain it \
             again"
        );
    }
}
