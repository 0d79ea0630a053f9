//! Limits the checker's own work, so that no graph can stall it or exhaust its memory.

use std::cell::Cell;

use super::error::{CheckAborted, CheckResult};

/// A unit is about one comparison of names. Spending all of them takes under a second.
const MAX_UNITS: usize = 20_000_000;

/// The cost of an entry that stays in memory until the check ends. It makes the limit on work a
/// limit on memory too.
const UNITS_PER_STORED_ENTRY: usize = 40;

pub struct WorkBudget {
    remaining: Cell<usize>,
}

impl WorkBudget {
    pub fn new() -> Self {
        Self {
            remaining: Cell::new(MAX_UNITS),
        }
    }

    /// Reduces the remaining budget to at most `units`, before work that is optional.
    pub fn limit_to(&self, units: usize) {
        self.remaining.set(self.remaining.get().min(units));
    }

    pub fn spend(&self, units: usize) -> CheckResult {
        let remaining = self.remaining.get().checked_sub(units);
        self.remaining
            .set(remaining.ok_or(CheckAborted::WorkBudgetExceeded)?);
        Ok(())
    }

    /// Spends the cost of keeping this many entries in memory.
    pub fn spend_on_memory(&self, entries: usize) -> CheckResult {
        self.spend(entries.saturating_mul(UNITS_PER_STORED_ENTRY))
    }
}
