//! Keeps a run's Git packs in the store, part by part, so that their size is no matter for memory.

use std::path::Path;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroshot_protocol::ids::{ObjectId, RunId};
use zeroshot_runner::Vault;

use crate::store::{Store, patiently};

const PART_BYTES: u64 = 1 << 20;

pub struct StoreVault {
    pub store: Store,
    pub lineage: RunId,
}

impl Vault for StoreVault {
    fn put<'a>(&'a self, pack: &'a ObjectId, file: &'a Path) -> BoxFuture<'a, anyhow::Result<()>> {
        async move {
            let mut file = File::open(file).await?;
            for part in 0.. {
                let mut bytes = Vec::new();
                if (&mut file).take(PART_BYTES).read_to_end(&mut bytes).await? == 0 {
                    break;
                }
                patiently(|| self.store.put_part(&self.lineage, pack, part, &bytes)).await?;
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
