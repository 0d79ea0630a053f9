//! The shapes of the forges' replies.
//!
//! A field is required if its absence could let a delivery go ahead, so that a reply of another
//! shape never reads as "no objection" or "no checks". A plain `Option` or a default is for a field
//! that is only shown, that some versions leave out, or whose absence makes the delivery wait.

pub mod common;
pub mod gitea;
pub mod github;
pub mod github_graphql;
pub mod gitlab;

use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
pub struct Created {
    pub id: u64,
}

/// Deserializes a field that must be present, and that the forge is known to send as `null`.
fn nullable<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Option::deserialize(deserializer)
}
