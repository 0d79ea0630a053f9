//! Classifies a failed Git command.
//!
//! Git reports the cause of a failure only as text, which is in English because of `LC_ALL=C`.

use zeroshot_error::{Error, ErrorKind};

const DISK_FULL: [&str; 4] = [
    "no space left on device",
    "disk quota exceeded",
    "out of diskspace",
    // A checkout does not give the cause, and the disk may have room again by the time we look.
    "error: unable to write file ",
];
const DENIED: [&str; 8] = [
    "authentication failed",
    "authentication required",
    "authorization error",
    "bad credentials",
    "could not read username",
    "denied",
    "not allowed",
    "remote rejected",
];
const PERMANENT: [&str; 8] = [
    "not found",
    "does not appear to be",
    "verification failed",
    // Git LFS words its failures like this.
    "[404]",
    "client error",
    "missing object",
    "data quota",
    "lfs budget",
];
const CREDENTIALS_REFUSED: [&str; 7] = [
    "authentication failed",
    "could not read username",
    // A forge hides a private repository from a token that it does not know.
    "repository not found",
    // Git LFS words its failures like this.
    "authentication required",
    "authorization error",
    "bad credentials",
    "repository or object not found",
];
/// How Git introduces an HTTP status.
const HTTP_STATUS: [&str; 2] = ["returned error: ", "rpc failed; http "];

const TOO_LARGE: &str = "the push is too large for the remote or its proxy; keep large files out \
    of the change, or have the limit raised";

/// The remote does not know the credentials, so a new token or a later try may work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CredentialsRefused(String);

/// Returns the error of a command that failed with `stderr`, of which `message` has the end.
pub fn to_error(message: String, stderr: &str, uses_network: bool) -> Error {
    let kind = classify(stderr, uses_network);
    if uses_network && !kind.is_retryable() && refuses_credentials(stderr) {
        return Error::new(kind, CredentialsRefused(message));
    }
    let error = Error::new(kind, message);
    match http_status(&stderr.to_lowercase()) {
        Some(413) if uses_network => error.context(TOO_LARGE),
        _ => error,
    }
}

/// Returns the kind of a failure. A failure on the network is transient unless it is a refusal.
fn classify(stderr: &str, uses_network: bool) -> ErrorKind {
    let stderr = stderr.to_lowercase();
    // The remote's own messages are about its disk, not ours.
    let mut local_lines = stderr.lines().filter(|line| !line.starts_with("remote:"));
    if local_lines.any(|line| has_any(line, &DISK_FULL)) {
        return ErrorKind::DiskFull;
    }
    if !uses_network {
        return ErrorKind::Permanent;
    }
    let stderr = without_urls(&stderr);
    match http_status(&stderr) {
        Some(401 | 403) => ErrorKind::Denied,
        Some(408 | 429 | 500..) => ErrorKind::Transient,
        Some(400..) => ErrorKind::Permanent,
        _ if has_any(&stderr, &DENIED) => ErrorKind::Denied,
        _ if has_any(&stderr, &PERMANENT) => ErrorKind::Permanent,
        _ => ErrorKind::Transient,
    }
}

fn refuses_credentials(stderr: &str) -> bool {
    let stderr = without_urls(&stderr.to_lowercase());
    match http_status(&stderr) {
        Some(status) => matches!(status, 401 | 404),
        // The remote's hooks may print anything, and they run only for accepted credentials.
        None => !stderr.contains("[remote rejected]") && has_any(&stderr, &CREDENTIALS_REFUSED),
    }
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Removes the URLs, because a repository's name may contain any of the phrases.
fn without_urls(stderr: &str) -> String {
    let words = stderr.split_whitespace();
    Vec::from_iter(words.filter(|word| !word.contains("://"))).join(" ")
}

fn http_status(stderr: &str) -> Option<u16> {
    let (_, rest) = HTTP_STATUS
        .iter()
        .find_map(|prefix| stderr.split_once(prefix))?;
    rest.get(..3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_failure_is_transient_unless_it_is_a_refusal() {
        use ErrorKind::{Denied, DiskFull, Permanent, Transient};
        for (stderr, kind) in [
            ("fatal: The requested URL returned error: 408", Transient),
            (
                "unable to access 'https://host/denied.git/': Could not resolve host",
                Transient,
            ),
            ("fatal: The requested URL returned error: 429", Transient),
            ("remote: denied\nfatal: URL returned error: 503", Transient),
            ("fatal: Could not resolve host: git.example", Transient),
            ("remote: fatal: No space left on device", Transient),
            ("fatal: The requested URL returned error: 403", Denied),
            ("git@git.example: Permission denied (publickey).", Denied),
            ("! [remote rejected] main (hook declined)", Denied),
            ("error: RPC failed; HTTP 413 curl 22", Permanent),
            ("fatal: repository 'x' not found", Permanent),
            ("fatal: write error: No space left on device", DiskFull),
            ("error: unable to write file large", DiskFull),
        ] {
            assert_eq!(classify(stderr, true), kind, "{stderr}");
        }
        assert_eq!(classify("fatal: bad object", false), Permanent);
    }

    #[test]
    fn only_a_failed_login_or_a_hidden_repository_blames_the_credentials() {
        for (stderr, expected) in [
            ("fatal: Authentication failed for 'https://h/a/'", true),
            ("fatal: repository 'https://h/a/' not found", true),
            ("error: RPC failed; HTTP 401 curl 22", true),
            ("batch response: Bad credentials", true),
            ("error: RPC failed; HTTP 413 curl 22", false),
            ("fatal: The requested URL returned error: 403", false),
            (
                "batch response: This repository is over its data quota",
                false,
            ),
        ] {
            let error = to_error("git push".into(), stderr, true);
            assert_eq!(
                error.is_caused_by::<CredentialsRefused>(),
                expected,
                "{stderr}"
            );
        }
    }

    #[test]
    fn a_push_that_is_too_large_says_so() {
        let error = to_error(
            "git push".into(),
            "error: RPC failed; HTTP 413 curl 22",
            true,
        );
        assert_eq!(format!("{error:#}"), format!("{TOO_LARGE}: git push"));
    }
}
