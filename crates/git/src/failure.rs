//! Classifies a failed Git command.
//!
//! Git reports the cause of a failure only as text, which is in English because of `LC_ALL=C`.

use zeroshot_error::{Error, ErrorKind};

const DISK_FULL: [&str; 3] = [
    "no space left on device",
    "disk quota exceeded",
    "out of diskspace",
];
const DENIED: [&str; 6] = [
    "authentication failed",
    "authorization error",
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
/// How Git introduces an HTTP status.
const HTTP_STATUS: [&str; 2] = ["returned error: ", "rpc failed; http "];

const TOO_LARGE: &str = "the push is too large for the remote or its proxy; keep large files out \
    of the change, or have the limit raised";

/// Returns the error of a command that failed with `stderr`, of which `message` has the end.
pub fn to_error(message: String, stderr: &str, uses_network: bool) -> Error {
    let error = Error::new(classify(stderr, uses_network), message);
    match http_status(&stderr.to_lowercase()) {
        Some(413) if uses_network => error.context(TOO_LARGE),
        _ => error,
    }
}

/// Returns the kind of a failure. A failure on the network is transient unless it is a refusal.
fn classify(stderr: &str, uses_network: bool) -> ErrorKind {
    let stderr = stderr.to_lowercase();
    let has_any = |text: &str, phrases: &[&str]| phrases.iter().any(|one| text.contains(one));
    // The remote's own messages are about its disk, not ours.
    let mut local_lines = stderr.lines().filter(|line| !line.starts_with("remote:"));
    if local_lines.any(|line| has_any(line, &DISK_FULL)) {
        return ErrorKind::DiskFull;
    }
    if !uses_network {
        return ErrorKind::Permanent;
    }
    // A repository's name may contain any of the phrases.
    let words = stderr
        .split_whitespace()
        .filter(|word| !word.contains("://"));
    let stderr = Vec::from_iter(words).join(" ");
    match http_status(&stderr) {
        Some(401 | 403) => ErrorKind::Denied,
        Some(408 | 429 | 500..) => ErrorKind::Transient,
        Some(400..) => ErrorKind::Permanent,
        _ if has_any(&stderr, &DENIED) => ErrorKind::Denied,
        _ if has_any(&stderr, &PERMANENT) => ErrorKind::Permanent,
        _ => ErrorKind::Transient,
    }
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
        ] {
            assert_eq!(classify(stderr, true), kind, "{stderr}");
        }
        assert_eq!(classify("fatal: bad object", false), Permanent);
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
