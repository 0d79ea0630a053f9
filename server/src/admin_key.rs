//! Creates and replaces the admin key that is kept in the storage directory.

use zeroshot_protocol::groups::Rights;
use zeroshot_protocol::keys::{CreatedKey, Grants, Scope};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_store::{Store, UnsavedKey};

use crate::auth::{DEFAULT_LIFETIME, KeySpec, OPERATOR_TEAM, PlaintextKey, generate_key};
use crate::storage::Storage;
use crate::{audit, private_file};

/// Makes a new database's first key, and writes it to the storage's `admin.key`.
pub async fn create_first_admin_key(store: &Store, storage: &Storage) -> anyhow::Result<()> {
    let (created, stored) = generate_admin_key().await;
    // The file comes first. If the server dies in between, its next start finds no key in the
    // database, and creates another.
    private_file::write_line(&storage.admin_key(), created.key.expose())?;
    let event = audit::command("target serve", created.info.id);
    Ok(store.insert_key(&stored, None, event).await?)
}

/// Revokes the key in the storage's `admin.key`, and writes a new one there.
pub async fn reset_admin_key(store: &Store, storage: &Storage) -> anyhow::Result<()> {
    let file = storage.admin_key();
    let old = private_file::read_line(&file)?
        .as_deref()
        .and_then(PlaintextKey::parse)
        .map(|key| key.id);
    let (created, stored) = generate_admin_key().await;
    let event = audit::command("target reset-admin-key", created.info.id);
    // The file comes last, because it must name the old key until that key is revoked.
    store.insert_key(&stored, old.as_ref(), event).await?;
    private_file::write_line(&file, created.key.expose())
}

async fn generate_admin_key() -> (CreatedKey, UnsavedKey) {
    let spec = KeySpec {
        name: Label::known("admin"),
        team: Name::known(OPERATOR_TEAM),
        rights: Rights {
            scopes: vec![Scope::Admin],
            grants: Grants::default(),
        },
        created_by: None,
    };
    generate_key(spec, DEFAULT_LIFETIME).await
}
