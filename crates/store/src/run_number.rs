//! The key by which the store's tables refer to a run.

use serde::{Deserialize, Serialize};

/// A run's position in the order of submission. Clients never see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunNumber(pub(super) i64);
