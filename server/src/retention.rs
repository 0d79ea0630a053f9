//! Deletes old data periodically. Nothing of an unfinished run is deleted.

use std::convert::Infallible;
use std::time::Duration;

use zeroshot_error::Result;
use zeroshot_executor::{ExecutorFactory, Machine};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::Store;

use crate::scheduler::log_messages;

const MAX_DELAY: Duration = Duration::from_secs(3600);

/// How long each kind of data is kept after its run finished, or after its last use.
#[derive(Clone, Copy)]
pub struct Retention {
    pub workspaces: Duration,
    pub logs: Duration,
    pub records: Duration,
    pub mirrors: Duration,
    pub images: Duration,
}

impl Retention {
    pub(crate) async fn enforce(self, store: &Store, machine: &Machine) -> Infallible {
        let ages = [
            self.workspaces,
            self.logs,
            self.records,
            self.mirrors,
            self.images,
        ];
        let delay = ages
            .into_iter()
            .fold(MAX_DELAY, |delay, age| delay.min(age / 4));
        loop {
            // Snapshots come first, because the database can delete nothing while the disk is full.
            // Mirrors come last, because compacting them can take long.
            let results = [
                self.expire_snapshots(store, machine).await,
                self.expire_rows(store).await,
                machine.expire_prepared(self.images).await,
                machine.expire_images(self.images).await,
                machine.expire_mirrors(self.mirrors).await,
            ];
            for error in results.into_iter().filter_map(Result::err) {
                tracing::warn!("cannot delete old data yet: {error:#}");
            }
            tokio::time::sleep(delay).await;
        }
    }

    /// Continues after an error, so that one run's files cannot keep all others' from being
    /// removed.
    async fn expire_snapshots(self, store: &Store, machine: &Machine) -> Result<()> {
        let mut outcome = Ok(());
        for run in machine.runs_with_snapshots()? {
            if !store.keeps_workspace(&run, ago(self.workspaces)).await? {
                outcome = outcome.and(machine.remove_snapshots(&run).await);
            }
        }
        outcome
    }

    async fn expire_rows(self, store: &Store) -> Result<()> {
        store.delete_ended_keys().await?;
        store.expire_workspaces(ago(self.workspaces)).await?;
        let notice = log_messages::log_was_deleted(Timestamp::now());
        store.expire_logs(ago(self.logs), &notice).await?;
        Ok(store.expire_records(ago(self.records)).await?)
    }
}

pub fn ago(age: Duration) -> Timestamp {
    Timestamp::now().minus(age)
}
