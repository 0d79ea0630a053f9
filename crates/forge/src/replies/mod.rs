//! The shapes of the forges' replies.
//!
//! A member is required if its absence could let a delivery go ahead, so that a reply of another
//! shape never reads as "no objection" or "no checks". A plain `Option` or a default is for a member
//! that is only shown, that some versions leave out, or whose absence makes the delivery wait.

pub mod gitea;
pub mod github;
pub mod gitlab;
pub mod hub;

use serde::{Deserialize, Deserializer};

/// For a member that must be present, and that the forge is known to send as `null`.
fn nullable<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Option::deserialize(deserializer)
}
