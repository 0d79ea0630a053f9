//! API keys: who is calling, with which scopes, and within which rate limits.
//!
//! Rules about particular resources are in `service`: see its `connection_access`, `source_access`
//! and `delivery_policy`.

mod authenticator;
mod caller;
mod issue;
mod key;
mod quota;
mod throttle;

pub use self::authenticator::{AuthConfig, Authenticator};
pub use self::caller::{Authorized, Caller, OPERATOR_TEAM};
pub use self::issue::{DEFAULT_LIFETIME, KeySpec, generate_key, generate_secret};
pub use self::key::PlaintextKey;
pub use self::quota::KeyLimits;
pub use self::throttle::Throttle;
