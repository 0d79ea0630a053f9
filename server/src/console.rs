//! A target's storage and database, as its operator reaches them from the same machine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use zeroshot_protocol::time::Timestamp;

use crate::Place;
use crate::audit;
use crate::auth;
use crate::membership;
use crate::seal::{SecretCipher, random_hex};
use crate::storage::{self, Storage};
use zeroshot_store::{self as store, Store};

pub struct AdminTool {
    storage: Storage,
    store: Store,
    server_id: String,
}

pub struct Rotated {
    pub new_key: PathBuf,
    pub old_key: PathBuf,
}

impl AdminTool {
    pub async fn open(place: &Place) -> anyhow::Result<Self> {
        let storage = Storage::open_existing(place)?;
        let (store, server_id) = (storage.existing_store().await?, storage.server_id()?);
        match store.check_version().await {
            Err(error @ store::Error::Database(_)) => {
                return Err(error).context(storage.is_elsewhere());
            }
            checked => checked?,
        }
        ensure!(
            store.is_alive(&server_id).await?.is_some(),
            storage.is_elsewhere()
        );
        Ok(Self {
            storage,
            store,
            server_id,
        })
    }

    pub async fn check_master_key(&self) -> anyhow::Result<()> {
        let digest = Some(self.storage.cipher()?.digest);
        ensure!(
            self.store.master_key_digest().await? == digest,
            membership::OTHER_KEY
        );
        Ok(())
    }

    /// Returns the new key's file.
    pub async fn reset_admin_key(self) -> anyhow::Result<PathBuf> {
        auth::reset_admin_key(&self.store, &self.storage).await?;
        Ok(self.storage.admin_key())
    }

    pub async fn drain(self, report: impl Fn(usize)) -> anyhow::Result<()> {
        membership::drain(&self.store, &self.server_id, report).await
    }

    /// The file appears whole or not at all.
    pub async fn back_up(self, file: &Path) -> anyhow::Result<()> {
        let file = std::path::absolute(file)?;
        ensure!(!file.exists(), "{} exists; name a new file", file.display());
        let written = async {
            let folder = tempfile::tempdir_in(file.parent().context("it has no folder")?)?;
            let draft = tempfile::NamedTempFile::new_in(&folder)?.into_temp_path();
            let backup = Store::sqlite(&draft).await?;
            backup.migrate().await?;
            backup.copy_from(&self.store).await?;
            backup.close().await?;
            // The entry comes first, so that no backup exists without one.
            self.store
                .record(audit::command("target backup", file.display()))
                .await?;
            anyhow::Ok(draft.persist_noclobber(&file)?)
        };
        written
            .await
            .with_context(|| format!("cannot write the backup to {}", file.display()))
    }

    /// The new key is on disk before the database changes, and in place after. So wherever this is
    /// cut short, running it again finishes it.
    pub async fn rotate_master_key(self) -> anyhow::Result<Rotated> {
        let stop = "stop every server of this database first; their agents go on meanwhile";
        let _storage = self.storage.lock().await.context(stop)?;
        let file = &self.storage.master_key;
        let in_use = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        in_use.try_lock().context("another rotation is under way")?;
        let (old, pending) = (self.storage.cipher()?, file.with_added_extension("new"));
        let pending_digest =
            storage::read(&pending)?.and_then(|key| Some(SecretCipher::new(&key)?.digest));
        if pending_digest != self.store.master_key_digest().await? {
            self.check_master_key().await?;
            // A server that was just stopped still has its lease.
            tokio::time::sleep(self.store.until_alone(&self.server_id).await?).await;
            let key = random_hex::<32>();
            let new = SecretCipher::new(&key).context("the new key is malformed")?;
            storage::write_private(&pending, &key)?;
            let reseal = |purpose: &str, sealed: &[u8]| {
                Some(new.seal(purpose, &old.open::<serde_json::Value>(purpose, sealed)?))
            };
            let digests = [old.digest.as_str(), &new.digest];
            let event = audit::command("target rotate-master-key", "");
            self.store
                .change_master_key(&self.server_id, digests, reseal, event)
                .await?;
        }
        // Backups from before now still need it.
        let old_key = file.with_added_extension(format!("until-{}", Timestamp::now().0 / 1000));
        storage::write_private(&old_key, &storage::read(file)?.unwrap_or_default())?;
        fs::rename(&pending, file).with_context(|| format!("cannot replace {}", file.display()))?;
        Ok(Rotated {
            new_key: file.clone(),
            old_key,
        })
    }
}

/// Fills a new database from a backup. Returns whether the master key that it needs is in place.
pub async fn restore(place: &Place, file: &Path) -> anyhow::Result<bool> {
    let storage = Storage::open(place)?;
    let _lock = storage.lock().await?;
    let folder = tempfile::tempdir_in(&storage.folder)?;
    let read = async {
        // A copy, since an older version's backup is first brought up to date.
        let copy = folder.path().join("backup");
        std::io::copy(&mut File::open(file)?, &mut File::create(&copy)?)?;
        let backup = Store::sqlite(&copy).await?;
        let digest = backup.master_key_digest().await.ok().flatten();
        let digest = digest.context("it was not written by `zeroshot target backup`")?;
        backup.migrate().await?;
        anyhow::Ok((backup, digest))
    };
    let (backup, digest) = read
        .await
        .with_context(|| format!("cannot read {}", file.display()))?;
    let store = storage.store().await?;
    store.migrate().await?;
    store
        .restore_from(&backup, audit::command("target restore", file.display()))
        .await?;
    Ok(storage.cipher().is_ok_and(|cipher| cipher.digest == digest))
}
