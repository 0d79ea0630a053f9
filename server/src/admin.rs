//! The operator's commands that work on a target's storage and database directly, without the API.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{self as store, Store};

use crate::cipher::SecretCipher;
use crate::random::random_hex;
use crate::storage::{Storage, StorageConfig};
use crate::{admin_key, audit, cluster, private_file};

pub struct AdminTool {
    storage: Storage,
    store: Store,
    server_id: String,
}

/// The files that hold the master keys after a rotation.
pub struct RotatedKeyFiles {
    pub new_key: PathBuf,
    pub old_key: PathBuf,
}

impl AdminTool {
    pub async fn open(config: &StorageConfig) -> anyhow::Result<Self> {
        let storage = Storage::open_existing(config)?;
        let store = storage.open_existing_store().await?;
        let server_id = storage.server_id()?;
        match store.check_version().await {
            Err(error @ store::Error::Database(_)) => {
                return Err(error).context(storage.wrong_database_message());
            }
            checked => checked?,
        }
        ensure!(
            store.is_alive(&server_id).await?.is_some(),
            storage.wrong_database_message()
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
            cluster::WRONG_MASTER_KEY_MESSAGE
        );
        Ok(())
    }

    /// Replaces the admin key, and returns the file that holds the new one.
    pub async fn reset_admin_key(self) -> anyhow::Result<PathBuf> {
        admin_key::reset_admin_key(&self.store, &self.storage).await?;
        Ok(self.storage.admin_key())
    }

    pub async fn drain(self, report: impl Fn(usize)) -> anyhow::Result<()> {
        cluster::drain(&self.store, &self.server_id, report).await
    }

    /// Writes a backup to a new file, which appears complete or not at all.
    pub async fn back_up(self, file: &Path) -> anyhow::Result<()> {
        let file = std::path::absolute(file)?;
        ensure!(!file.exists(), "{} exists; name a new file", file.display());
        let written = async {
            let directory = tempfile::tempdir_in(file.parent().context("the path has no parent")?)?;
            let temporary = tempfile::NamedTempFile::new_in(&directory)?.into_temp_path();
            let backup = Store::sqlite(&temporary).await?;
            backup.migrate().await?;
            backup.copy_from(&self.store).await?;
            backup.close().await?;
            // The audit entry comes first, so that no backup exists without one.
            self.store
                .record(audit::command("target backup", file.display()))
                .await?;
            anyhow::Ok(temporary.persist_noclobber(&file)?)
        };
        written
            .await
            .with_context(|| format!("cannot write the backup to {}", file.display()))
    }

    /// Encrypts all secrets with a new master key. The new key is written to disk before the
    /// database changes, and is renamed into place afterwards. If the rotation is interrupted,
    /// running it again finishes it.
    pub async fn rotate_master_key(self) -> anyhow::Result<RotatedKeyFiles> {
        let stop = "stop every server of this database first; their agents keep running meanwhile";
        let _storage = self.storage.lock().await.context(stop)?;
        let file = &self.storage.master_key;
        let in_use = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        in_use.try_lock().context("another rotation is under way")?;
        let old = self.storage.cipher()?;
        let pending = file.with_added_extension("new");
        let pending_digest = private_file::read_line(&pending)?
            .and_then(|key| Some(SecretCipher::new(&key)?.digest));
        if pending_digest != self.store.master_key_digest().await? {
            self.check_master_key().await?;
            // A server that was just stopped still has its lease.
            tokio::time::sleep(self.store.time_until_alone(&self.server_id).await?).await;
            let key = random_hex::<32>();
            let new = SecretCipher::new(&key).context("the new key is malformed")?;
            private_file::write_line(&pending, &key)?;
            let reencrypt = |purpose: &str, ciphertext: &[u8]| {
                Some(new.encrypt(
                    purpose,
                    &old.decrypt::<serde_json::Value>(purpose, ciphertext)?,
                ))
            };
            let event = audit::command("target rotate-master-key", "");
            self.store
                .change_master_key(&self.server_id, &old.digest, &new.digest, reencrypt, event)
                .await?;
        }
        // The old key is kept, because earlier backups still need it.
        let old_key = file.with_added_extension(format!("until-{}", Timestamp::now().0 / 1000));
        private_file::write_line(
            &old_key,
            &private_file::read_line(file)?.unwrap_or_default(),
        )?;
        fs::rename(&pending, file).with_context(|| format!("cannot replace {}", file.display()))?;
        Ok(RotatedKeyFiles {
            new_key: file.clone(),
            old_key,
        })
    }
}

/// Fills a new database from a backup. Returns whether the master key that it needs is in place.
pub async fn restore(config: &StorageConfig, file: &Path) -> anyhow::Result<bool> {
    let storage = Storage::open(config)?;
    let _lock = storage.lock().await?;
    let directory = tempfile::tempdir_in(&storage.directory)?;
    let read = async {
        // The backup is copied, because one from an older version must be migrated first.
        let copy = directory.path().join("backup");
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
    let store = storage.open_store().await?;
    store.migrate().await?;
    store
        .restore_from(&backup, audit::command("target restore", file.display()))
        .await?;
    Ok(storage.cipher().is_ok_and(|cipher| cipher.digest == digest))
}
