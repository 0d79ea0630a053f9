//! OpenID Connect: verifies the id tokens of people and of CI jobs.
//!
//! This module only talks to issuers and reads their claims. `service::identity` turns the result
//! into users and keys.

mod ci_jobs;
mod claims;
mod issuers;
mod provider;

pub use self::ci_jobs::{check_required_claims, choose_rule, job_of};
pub use self::claims::refused;
pub use self::issuers::{CLOCK_LEEWAY, Issuers, claimed_issuer};
pub use self::provider::{Attempt, OidcConfig, Provider, Renewal};
