//! Limits the work that invalid keys can cause. A cached key is never throttled.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use zeroshot_protocol::keys::KeyId;
use zeroshot_store::{self as store, Store};

const WINDOW: Duration = Duration::from_secs(60);
/// Further addresses count as over their limit.
const MAX_ADDRESSES: usize = 1024;
/// Slows down a client that retries as soon as it is refused.
pub const DELAY: Duration = Duration::from_secs(2);
const READ_INTERVAL: Duration = Duration::from_millis(100);

/// The ids of all keys. It reads the store at most ten times a second, however many requests ask.
#[derive(Default)]
pub struct KeyIdCache(tokio::sync::Mutex<(Option<Instant>, HashSet<KeyId>)>);

impl KeyIdCache {
    pub async fn contains(&self, store: &Store, id: &KeyId) -> Result<bool, store::Error> {
        let asked_at = Instant::now();
        let (read_at, ids) = &mut *self.0.lock().await;
        if !ids.contains(id) && *read_at < Some(asked_at) {
            tokio::time::sleep_until(read_at.map_or(asked_at, |at| at + READ_INTERVAL)).await;
            *read_at = Some(Instant::now());
            *ids = store.key_ids().await?;
        }
        Ok(ids.contains(id))
    }
}

/// Counts the attempts from each address, such as those with an invalid key.
pub struct Throttle {
    max_failures: u32,
    window: Mutex<(Instant, HashMap<IpAddr, u32>)>,
}

impl Throttle {
    pub fn new(max_failures: u32) -> Self {
        Self {
            max_failures,
            window: Mutex::new((Instant::now(), HashMap::new())),
        }
    }

    /// Counts an attempt, and returns false if the address is over its limit. Attempts are counted
    /// before they are verified, so that a burst cannot pass as a whole.
    pub fn count_attempt(&self, address: IpAddr) -> bool {
        let (since, failures) = &mut *self.window.lock();
        if since.elapsed() > WINDOW {
            *since = Instant::now();
            *failures = HashMap::new();
        }
        if failures.len() == MAX_ADDRESSES && !failures.contains_key(&address) {
            return false;
        }
        let count = failures.entry(address).or_default();
        let is_within = *count < self.max_failures;
        *count += u32::from(is_within);
        is_within
    }

    /// Takes back the count for an attempt whose key was valid.
    pub fn uncount_attempt(&self, address: IpAddr) {
        if let Some(count) = self.window.lock().1.get_mut(&address) {
            *count = count.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_however_many_addresses_fail() {
        let throttle = Throttle::new(2);
        let attempt = |number: u128| throttle.count_attempt(IpAddr::V6(number.into()));
        assert_eq!(
            (0..100_000).filter(|number| attempt(*number)).count(),
            MAX_ADDRESSES
        );
        assert_eq!([attempt(0), attempt(0)], [true, false]);
        assert_eq!(throttle.window.lock().1.len(), MAX_ADDRESSES);
    }
}
