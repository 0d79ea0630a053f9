//! SQL conditions on a row of `runs`, which several queries share.

// These five must be spelt exactly as in the partial indexes, or the indexes are not used.
pub(super) const UNFINISHED: &str = "state IN ('queued', 'running')";
pub(super) const WAITING: &str = "state IN ('queued', 'running') AND owner IS NULL";
pub(super) const ACTIVE: &str =
    "state IN ('queued', 'running') AND owner IS NOT NULL AND has_team_slot = 1";
pub(super) const CLAIMABLE: &str =
    "state IN ('queued', 'running') AND owner IS NULL AND is_blocked = 0";
pub(super) const HAS_REQUESTS: &str = "requests <> '[]'";

pub(super) const HAS_STOP_COMMAND: &str =
    "EXISTS (SELECT 1 FROM commands WHERE commands.run = runs.number AND commands.key = 'stop')";
