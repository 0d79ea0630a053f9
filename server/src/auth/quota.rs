//! Limits one key's request rate, sockets and subscriptions on this server.

use std::num::NonZeroU32;
use std::sync::Arc;

use governor::{DefaultDirectRateLimiter, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zeroshot_protocol::error::{Code, Error};

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).unwrap();

#[derive(Clone, Copy)]
pub struct KeyLimits {
    pub requests_per_second: NonZeroU32,
    pub sockets: NonZeroU32,
    pub subscriptions: NonZeroU32,
}

pub struct KeyQuota {
    limits: KeyLimits,
    requests: DefaultDirectRateLimiter,
    sockets: Arc<Semaphore>,
    subscriptions: Arc<Semaphore>,
}

impl KeyQuota {
    pub fn new(limits: KeyLimits) -> Self {
        let rate = governor::Quota::per_second(limits.requests_per_second)
            .allow_burst(limits.requests_per_second.saturating_mul(BURST_SECONDS));
        let permits = |count: NonZeroU32| Arc::new(Semaphore::new(count.get() as usize));
        Self {
            limits,
            requests: RateLimiter::direct(rate),
            sockets: permits(limits.sockets),
            subscriptions: permits(limits.subscriptions),
        }
    }

    pub fn count_request(&self) -> Result<(), Error> {
        self.requests.check().map_err(|_| {
            let limit = self.limits.requests_per_second;
            let message =
                format!("this key may make {limit} requests a second; slow down, and try again");
            Error::new(Code::RateLimit, message)
        })
    }

    /// Returns true if the key has a socket or a stream open.
    pub fn is_connected(&self) -> bool {
        let is_used = |permits: &Semaphore, limit: NonZeroU32| {
            permits.available_permits() < limit.get() as usize
        };
        is_used(&self.sockets, self.limits.sockets)
            || is_used(&self.subscriptions, self.limits.subscriptions)
    }

    pub fn acquire_socket(&self) -> Result<OwnedSemaphorePermit, Error> {
        let full = |_| too_many(Code::SocketLimit, self.limits.sockets, "sockets");
        self.sockets.clone().try_acquire_owned().map_err(full)
    }

    pub fn acquire_subscription(&self) -> Result<OwnedSemaphorePermit, Error> {
        let full = |_| {
            too_many(
                Code::SubscriptionLimit,
                self.limits.subscriptions,
                "subscriptions",
            )
        };
        self.subscriptions.clone().try_acquire_owned().map_err(full)
    }
}

fn too_many(code: Code, limit: NonZeroU32, what: &str) -> Error {
    Error::new(
        code,
        format!("this key has reached its limit of {limit} open {what}; close one first"),
    )
}
