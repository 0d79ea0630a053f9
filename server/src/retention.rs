//! Frees the disk of what is old. Nothing of an unfinished run is touched.

use std::convert::Infallible;
use std::time::Duration;

use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::time::Timestamp;

use crate::scheduler::narration;
use zeroshot_store::Store;

const MAX_DELAY: Duration = Duration::from_secs(3600);

/// How long things are kept after their run finished, or after they were last used.
#[derive(Clone, Copy)]
pub struct Retention {
    pub workspaces: Duration,
    pub logs: Duration,
    pub records: Duration,
    pub mirrors: Duration,
    pub images: Duration,
}

impl Retention {
    pub(crate) async fn enforce(self, store: &Store, runner: &ExecutorFactory) -> Infallible {
        let ages = [
            self.workspaces,
            self.logs,
            self.records,
            self.mirrors,
            self.images,
        ];
        let pause = ages
            .into_iter()
            .fold(MAX_DELAY, |pause, age| pause.min(age / 4));
        loop {
            // The disk first: when it is full, the store can delete nothing.
            let results = [
                self.expire_snapshots(store, runner).await,
                runner.expire_mirrors(self.mirrors).await,
                runner.expire_images(self.images).await,
                self.expire_rows(store).await,
            ];
            for error in results.into_iter().filter_map(Result::err) {
                tracing::warn!("cannot delete old data yet: {error:#}");
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn expire_snapshots(self, store: &Store, runner: &ExecutorFactory) -> anyhow::Result<()> {
        for run in runner.snapshotted_runs()? {
            if !store.keeps_workspace(&run, ago(self.workspaces)).await? {
                runner.remove_snapshots(&run).await?;
            }
        }
        Ok(())
    }

    async fn expire_rows(self, store: &Store) -> anyhow::Result<()> {
        store.expire_workspaces(ago(self.workspaces)).await?;
        store
            .expire_logs(
                ago(self.logs),
                &narration::log_was_deleted(Timestamp::now()),
            )
            .await?;
        Ok(store.expire_records(ago(self.records)).await?)
    }
}

fn ago(age: Duration) -> Timestamp {
    Timestamp(Timestamp::now().0 - Timestamp(0).plus(age).0)
}
