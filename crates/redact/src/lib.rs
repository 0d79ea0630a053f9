//! Keeps a run's secrets out of its logs, answers and snapshots.
//!
//! [`Redactor`] masks secrets in text, and [`SecretScanner`] finds them in files. Both catch
//! accidents, such as `env` or a verbose `curl`. An agent that is given a secret and sets out to
//! smuggle it can always find an encoding that is not listed here.

mod encodings;
mod redactor;
mod scanner;
mod secret;
#[cfg(test)]
mod tests;
mod unquote;

pub use redactor::Redactor;
pub use scanner::SecretScanner;
pub use secret::{PROXY_VARIABLES, Secret, proxy_passwords, secrets_of};
