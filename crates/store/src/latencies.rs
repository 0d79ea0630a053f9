//! Measures how long the store's main operations take.

use std::time::Instant;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// A histogram of seconds for each operation.
#[derive(Clone)]
pub struct Latencies(pub Family<[(&'static str, &'static str); 1], Histogram>);

/// Records the time since its creation when it is dropped.
pub struct Timer {
    histogram: Histogram,
    started_at: Instant,
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.00025, 4.0, 9))
        }))
    }
}

impl Latencies {
    pub fn start_timer(&self, operation: &'static str) -> Timer {
        Timer {
            histogram: self.0.get_or_create_owned(&[("operation", operation)]),
            started_at: Instant::now(),
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.histogram
            .observe(self.started_at.elapsed().as_secs_f64());
    }
}
