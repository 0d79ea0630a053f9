//! Users, and the ways to act as one: API keys, logins through the identity provider, and the keys
//! of CI jobs. All three are rows of one table, so the `auth` module treats them alike.

mod account_checks;
mod ci_keys;
mod devices;
mod keys;
mod logins;
mod rights;
mod rules;
mod users;

use zeroshot_proxy::OperatorClient;

pub use self::logins::FinishSignIn;
use crate::auth::Throttle;
use crate::oidc::{Issuers, OidcConfig};

/// The limits for one address in a minute.
const MAX_DEVICE_REQUESTS: u32 = 60;
const MAX_WRONG_USER_CODES: u32 = 10;

/// The state of signing in with id tokens.
pub struct SignIn {
    pub oidc: Option<OidcConfig>,
    issuers: Issuers,
    device_requests: Throttle,
    wrong_user_codes: Throttle,
}

impl SignIn {
    pub fn new(oidc: Option<OidcConfig>, http: OperatorClient) -> Self {
        Self {
            oidc,
            issuers: Issuers::new(http),
            device_requests: Throttle::new(MAX_DEVICE_REQUESTS),
            wrong_user_codes: Throttle::new(MAX_WRONG_USER_CODES),
        }
    }
}
