//! Keeps wrong keys from costing much. A key that is remembered never comes here.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use zeroshot_protocol::error::{Code, Error};

const WINDOW: Duration = Duration::from_secs(60);
/// Further addresses count as over their limit.
const MOST_ADDRESSES: usize = 1024;
const MOST_WAITING: usize = 1024;
/// Slows a client that tries again as soon as it is answered.
const DELAY: Duration = Duration::from_millis(500);

pub struct Throttle {
    most_failures: u32,
    window: Mutex<(Instant, HashMap<IpAddr, u32>)>,
    waiting: Semaphore,
    slow_lane: Semaphore,
}

impl Throttle {
    pub fn new(most_failures: u32) -> Self {
        Self {
            most_failures,
            window: Mutex::new((Instant::now(), HashMap::new())),
            waiting: Semaphore::new(MOST_WAITING),
            slow_lane: Semaphore::new(1),
        }
    }

    /// Addresses over their limit share one check at a time. They are not shut out, since a right
    /// key may come through the same proxy.
    pub async fn guard<T>(
        &self,
        address: IpAddr,
        check: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if self.count_attempt(address) {
            return check.await.inspect(|_| self.forgive(address));
        }
        let checked = {
            let busy =
                |_| Error::new(Code::Busy, "too many keys are waiting to be checked; try again");
            let _waiting = self.waiting.try_acquire().map_err(busy)?;
            let _turn = self.slow_lane.acquire().await;
            check.await
        };
        match checked {
            Err(error) if error.code == Code::KeyInvalid => {
                tokio::time::sleep(DELAY).await;
                let message =
                    format!("{}. Too many wrong keys have come from your address", error.message);
                Err(Error::new(Code::Throttled, message))
            }
            checked => checked,
        }
    }

    /// Before the check, so that a burst cannot pass as a whole. Returns false past the limit.
    fn count_attempt(&self, address: IpAddr) -> bool {
        let (since, failures) = &mut *self.window.lock();
        if since.elapsed() > WINDOW {
            (*since, *failures) = (Instant::now(), HashMap::new());
        }
        if failures.len() == MOST_ADDRESSES && !failures.contains_key(&address) {
            return false;
        }
        let count = failures.entry(address).or_default();
        let is_within = *count < self.most_failures;
        *count += u32::from(is_within);
        is_within
    }

    fn forgive(&self, address: IpAddr) {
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
        assert_eq!((0..100_000).filter(|number| attempt(*number)).count(), MOST_ADDRESSES);
        assert_eq!([attempt(0), attempt(0)], [true, false]);
        assert_eq!(throttle.window.lock().1.len(), MOST_ADDRESSES);
    }
}
