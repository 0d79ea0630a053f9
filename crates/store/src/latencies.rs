//! Measures how long the store's main operations take.

use std::time::Instant;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

#[derive(Clone)]
pub struct Latencies(pub Family<[(&'static str, &'static str); 1], Histogram>);

pub struct Timer(Histogram, Instant);

impl Default for Latencies {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.00025, 4.0, 9))
        }))
    }
}

impl Latencies {
    pub fn time(&self, operation: &'static str) -> Timer {
        Timer(
            self.0.get_or_create_owned(&[("operation", operation)]),
            Instant::now(),
        )
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}
