//! This server's place among those that share a database.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio::time::{sleep, timeout};
use zeroshot_protocol::receipt::ReceiptSigner;

use crate::audit;
use crate::scheduler::Scheduler;
use crate::seal::{SecretCipher, random};
use zeroshot_store::{self as store, RECEIPT_KEY, ServerLease, Store};

const RENEWALS_PER_LEASE: u32 = 6;
const MIGRATION_POLL_INTERVAL: Duration = Duration::from_millis(500);
const DRAIN_POLL: Duration = Duration::from_millis(250);

pub const OTHER_KEY: &str = "this database is used with another master key; copy master.key from a \
    server that uses it, or finish an interrupted `zeroshot target rotate-master-key`. If that key is \
    lost, stop those servers and pass `--new-master-key`, which fails the unfinished runs, voids \
    the stored connections and changes the key that signs receipts";

/// Brings the database to the current format, once no server of an older version is using it.
pub async fn migrate_when_alone(store: &Store, server_id: &str) -> Result<(), store::Error> {
    let mut has_warned = false;
    while store.is_outdated().await? && !store.until_alone(server_id).await?.is_zero() {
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

/// Refuses a master key that differs from the other servers', since it could open none of their
/// runs' secrets and would fail each run that it claimed.
pub async fn join(store: &Store, member: &ServerLease, is_key_new: bool) -> anyhow::Result<()> {
    if let Some(lost) = store
        .master_key_digest()
        .await?
        .filter(|digest| is_key_new && *digest != member.master_key_digest)
    {
        let digests = [lost.as_str(), &member.master_key_digest];
        let event = audit::command("target serve --new-master-key", "");
        store
            .change_master_key(&member.id, digests, |_, _| None, event)
            .await?;
    }
    ensure!(store.join(member).await?, OTHER_KEY);
    Ok(())
}

/// All servers of a database sign with one key.
pub async fn receipt_signer(store: &Store, cipher: &SecretCipher) -> anyhow::Result<ReceiptSigner> {
    let sealed = store
        .receipt_key(cipher.seal(RECEIPT_KEY, &random::<32>()))
        .await?;
    Ok(ReceiptSigner::new(
        &cipher.open(RECEIPT_KEY, &sealed).context(OTHER_KEY)?,
    ))
}

/// Renews the lease, and frees the runs of servers that do not. It returns only why it must end.
pub async fn keep_up(store: &Store, member: &ServerLease, scheduler: &Scheduler) -> anyhow::Error {
    let interval = member.lease / RENEWALS_PER_LEASE;
    loop {
        sleep(interval).await;
        let renewal = async {
            Ok::<_, store::Error>((
                store.renew(&member.id).await?,
                store.reap(&member.id).await?,
            ))
        };
        match timeout(member.lease, renewal).await {
            Ok(Ok((false, _))) => {
                return anyhow!(
                    "another server has started with this one's server.id, or the master key has changed; \
                     give each server its own `--storage` and the current key"
                );
            }
            Ok(Ok((true, 0))) => {}
            Ok(Ok((true, reaped))) => {
                tracing::warn!("{reaped} runs of a server that fell silent are back in the queue");
                scheduler.wake_for_submission();
            }
            Ok(Err(error)) => tracing::error!("cannot renew the lease: {error}"),
            Err(_) => tracing::error!("cannot renew the lease: the database does not answer"),
        }
    }
}

/// Stops the server from claiming runs, and waits for those that it has. `report` hears how many
/// are left, whenever that changes.
pub async fn drain(store: &Store, id: &str, report: impl Fn(usize)) -> anyhow::Result<()> {
    store.drain(id, audit::command("target drain", id)).await?;
    let mut reported = None;
    loop {
        // First, so that a claim which was under way has landed.
        sleep(DRAIN_POLL).await;
        let left = store::retry(|| store.assigned_runs(id))
            .await?
            .iter()
            .filter(|duty| duty.is_claimed)
            .count();
        if left == 0 {
            return Ok(());
        }
        if reported.replace(left) != Some(left) {
            report(left);
        }
        ensure!(
            store::retry(|| store.is_alive(id)).await? == Some(true),
            "the server is not running, and has {left} unfinished runs; start it, and drain it again"
        );
    }
}
