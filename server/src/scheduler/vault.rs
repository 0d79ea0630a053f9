//! Keeps a run's Git packs in the store, part by part, so that their size is no matter for memory.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroshot_executor::{ExecutorFactory, PackStore};
use zeroshot_protocol::ids::{ObjectId, RunId};

use zeroshot_store::{Store, patiently};

const PART_BYTES: u64 = 1 << 20;
/// SQLite writes to its log first, and other runs must be able to go on afterwards.
const MAX_HEADROOM_BYTES: u64 = 16 << 20;
const HEADROOM_PER_BYTE: u64 = 4;

pub struct DatabasePackStore {
    pub store: Store,
    pub runner: Arc<ExecutorFactory>,
    pub lineage: RunId,
}

impl DatabasePackStore {
    /// Fails if there is no room for the `bytes_left` of the pack. It must not fill the database and
    /// wait there, since no run could then be stopped or started.
    async fn put_part(
        &self,
        pack: &ObjectId,
        part: i64,
        bytes: &[u8],
        bytes_left: u64,
    ) -> anyhow::Result<()> {
        let headroom = (bytes_left * HEADROOM_PER_BYTE).min(MAX_HEADROOM_BYTES);
        let attempt = || async {
            if self.store.is_sqlite()
                && let Err(full) = self.runner.check_room_for(bytes_left + headroom)
            {
                return Ok(Err(full));
            }
            match self.store.put_part(&self.lineage, pack, part, bytes).await {
                Err(error) if error.is_disk_full() => {
                    Ok(Err(io::Error::new(io::ErrorKind::StorageFull, error).into()))
                }
                stored => stored.map(Ok),
            }
        };
        patiently(attempt).await?
    }
}

impl PackStore for DatabasePackStore {
    fn put<'a>(&'a self, pack: &'a ObjectId, file: &'a Path) -> BoxFuture<'a, anyhow::Result<()>> {
        async move {
            let mut file = File::open(file).await?;
            let mut bytes_left = file.metadata().await?.len();
            for part in 0.. {
                let mut bytes = Vec::new();
                if (&mut file).take(PART_BYTES).read_to_end(&mut bytes).await? == 0 {
                    break;
                }
                self.put_part(pack, part, &bytes, bytes_left).await?;
                bytes_left = bytes_left.saturating_sub(PART_BYTES);
            }
            Ok(())
        }
        .boxed()
    }

    fn get<'a>(&'a self, pack: &'a ObjectId, file: &'a Path) -> BoxFuture<'a, anyhow::Result<()>> {
        async move {
            let mut file = File::create(file).await?;
            for part in 0.. {
                match patiently(|| self.store.part(&self.lineage, pack, part)).await? {
                    Some(bytes) => file.write_all(&bytes).await?,
                    None => break,
                }
            }
            Ok(file.flush().await?)
        }
        .boxed()
    }
}
