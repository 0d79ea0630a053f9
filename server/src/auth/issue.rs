//! Generates API keys.

use std::time::Duration;

use tokio::sync::Semaphore;
use zeroshot_protocol::groups::Rights;
use zeroshot_protocol::keys::{CreatedKey, KeyId, KeyInfo, KeyKind};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::UnsavedKey;

use super::key::PlaintextKey;

pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
/// Allows one argon2 hash at a time, because each takes a core and 19 MiB.
pub(super) static HASH_PERMIT: Semaphore = Semaphore::const_new(1);

/// The identity and rights of a key that is to be created.
pub struct KeySpec {
    pub name: Label,
    pub team: Name,
    pub rights: Rights,
    pub created_by: Option<KeyId>,
}

/// Generates a key. Returns it once for its user, with the secret, and once for the store.
pub async fn generate_key(spec: KeySpec, lifetime: Duration) -> (CreatedKey, UnsavedKey) {
    let (key, hash) = generate_secret().await;
    let now = Timestamp::now();
    let info = KeyInfo {
        id: key.id.clone(),
        name: spec.name,
        team: spec.team,
        scopes: spec.rights.scopes,
        grants: spec.rights.grants,
        created_at: now,
        expires_at: now.plus(lifetime),
        last_used_at: None,
        revoked_at: None,
        replaced_by: None,
        kind: KeyKind::Api,
        created_by: spec.created_by,
        renewable_until: None,
        job: None,
    };
    let created = CreatedKey {
        info: info.clone(),
        key: key.text(),
    };
    (created, UnsavedKey { info, hash })
}

/// Returns a new key, and the hash to store for it.
pub async fn generate_secret() -> (PlaintextKey, String) {
    let key = PlaintextKey::generate();
    let _permit = HASH_PERMIT.acquire().await;
    let hash = tokio::task::block_in_place(|| key.hash());
    (key, hash)
}
