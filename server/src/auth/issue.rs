//! Making keys.

use std::time::Duration;

use tokio::sync::Semaphore;
use zeroshot_protocol::keys::{CreatedKey, Grants, KeyInfo, Scope};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use super::OPERATORS;
use super::key::PlaintextKey;
use crate::audit;
use crate::storage::{self, Storage};
use zeroshot_store::{Store, StoredKey};

pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
/// Each hash takes a core and 19 MiB.
pub(super) static HASHING: Semaphore = Semaphore::const_new(1);

/// Who a key is, and what it may do.
pub struct Rights {
    pub name: Label,
    pub team: Name,
    pub scopes: Vec<Scope>,
    pub grants: Grants,
}

/// A new key, as its holder and the store get it.
pub async fn mint(
    Rights {
        name,
        team,
        scopes,
        grants,
    }: Rights,
    lifetime: Duration,
) -> (CreatedKey, StoredKey) {
    let key = PlaintextKey::generate();
    let _turn = HASHING.acquire().await;
    let hash = tokio::task::block_in_place(|| key.hash());
    let now = Timestamp::now();
    let info = KeyInfo {
        id: key.id.clone(),
        name,
        team,
        scopes,
        grants,
        created_at: now,
        expires_at: now.plus(lifetime),
        last_used_at: None,
        revoked_at: None,
        replaced_by: None,
    };
    (
        CreatedKey {
            info: info.clone(),
            key: key.text(),
        },
        StoredKey { info, hash },
    )
}

/// Makes a new database's first key, and writes it to the storage's `admin.key`.
pub async fn create_first_admin_key(store: &Store, storage: &Storage) -> anyhow::Result<()> {
    let (created, stored) = mint_admin_key().await;
    // The file comes first: a start that dies in between finds no key, and makes another.
    storage::write_private(&storage.admin_key(), created.key.expose())?;
    Ok(store
        .insert_key(&stored, audit::command("target serve", created.info.id))
        .await?)
}

/// Revokes the key in the storage's `admin.key`, and writes a new one there.
pub async fn reset_admin_key(store: &Store, storage: &Storage) -> anyhow::Result<()> {
    let file = storage.admin_key();
    let old = storage::read(&file)?
        .as_deref()
        .and_then(PlaintextKey::parse)
        .map(|key| key.id);
    let (created, stored) = mint_admin_key().await;
    let event = audit::command("target reset-admin-key", created.info.id);
    // The file comes last: it must name the old key until that is revoked.
    store.reset_key(old.as_ref(), &stored, event).await?;
    storage::write_private(&file, created.key.expose())
}

async fn mint_admin_key() -> (CreatedKey, StoredKey) {
    let rights = Rights {
        name: Label::known("admin"),
        team: Name::known(OPERATORS),
        scopes: vec![Scope::Admin],
        grants: Grants::default(),
    };
    mint(rights, DEFAULT_LIFETIME).await
}
