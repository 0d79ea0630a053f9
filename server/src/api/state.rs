//! The state that all routes of one listener share.

use std::sync::Arc;

use tokio::sync::Semaphore;
use zeroshot_protocol::origin::Origin;

use super::proxies::Proxies;
use super::readiness::ReadinessCache;
use super::rpc::{self, Methods};
use crate::service::Service;

pub const MAX_SOCKETS: usize = 20_000;

pub struct ApiState {
    pub service: Arc<Service>,
    pub origin: Origin,
    pub proxies: Proxies,
    pub methods: Arc<Methods>,
    pub socket_permits: Arc<Semaphore>,
    pub readiness: ReadinessCache,
}

impl ApiState {
    pub fn new(service: Arc<Service>, origin: Origin, proxies: Proxies) -> Self {
        Self {
            methods: Arc::new(rpc::methods(&service)),
            service,
            origin,
            proxies,
            socket_permits: Arc::new(Semaphore::new(MAX_SOCKETS)),
            readiness: ReadinessCache::default(),
        }
    }
}
