//! The limit on the checker's own work, so that no graph can stall it or exhaust memory.

use std::cell::Cell;

use super::report::{Checked, Halt};

/// A unit is about one comparison of names. Spending them all takes under a second.
const UNITS: usize = 20_000_000;

/// The price of anything that is kept until the end, which makes the limit one on memory too.
const UNITS_TO_KEEP: usize = 40;

pub struct Budget {
    left: Cell<usize>,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            left: Cell::new(UNITS),
        }
    }

    /// Leaves so much at most, for work that can be done without.
    pub fn lower_to(&self, units: usize) {
        self.left.set(self.left.get().min(units));
    }

    pub fn spend(&self, units: usize) -> Checked {
        self.left.set(
            self.left
                .get()
                .checked_sub(units)
                .ok_or(Halt::TooMuchWork)?,
        );
        Ok(())
    }

    pub fn keep(&self, entries: usize) -> Checked {
        self.spend(entries.saturating_mul(UNITS_TO_KEEP))
    }
}
