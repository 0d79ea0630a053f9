//! Connects to the Docker engine, and classifies its errors.

use std::time::Duration;

use bollard::errors::Error as DockerError;
use zeroshot_error::{Error, ErrorKind, Result, ensure};

/// The timeout of a call that an engine which is up answers at once.
pub const QUICK_CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The time within which any other call's answer must begin.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
/// Docker's disk may not be the storage's, and Docker reports a full one only in its message.
const DISK_FULL: [&str; 2] = ["no space left on device", "disk quota exceeded"];

/// Fails unless a Docker engine answers.
pub async fn check_docker_reachable() -> Result<()> {
    connect().await.map(drop)
}

pub async fn connect() -> Result<bollard::Docker> {
    // The client library would quietly use the default socket in place of a remote engine.
    let host = bollard::context::resolve_host(DEFAULT_HOST).map_err(unavailable)?;
    ensure!(
        host.starts_with("unix://"),
        "the Docker engine at {host} is not local, so it cannot mount a run's files; set \
         DOCKER_HOST to a `unix://` socket, or serve with `--runner process`"
    );
    quick_call(async {
        bollard::Docker::connect_with_local_defaults()?
            .with_timeout(CALL_TIMEOUT)
            .negotiate_version()
            .await
    })
    .await
}

/// Makes a call that fails only if the engine is unavailable.
pub async fn quick_call<T>(call: impl Future<Output = Result<T, DockerError>>) -> Result<T> {
    match tokio::time::timeout(QUICK_CALL_TIMEOUT, call).await {
        Ok(answer) => answer.map_err(unavailable),
        Err(_) => Err(unavailable(format!("no answer in {QUICK_CALL_TIMEOUT:?}"))),
    }
}

pub fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::transient(format!(
        "the Docker engine does not answer ({cause}); start it and give this user access to its \
         socket, or serve with `--runner process`"
    ))
}

/// Tells a refusal by the engine, which is permanent, from the engine being unavailable.
pub fn classify(error: DockerError) -> Error {
    match error {
        DockerError::DockerResponseServerError { message, .. }
        | DockerError::DockerStreamError { error: message } => {
            let lowercase = message.to_lowercase();
            if DISK_FULL.iter().any(|phrase| lowercase.contains(phrase)) {
                Error::new(ErrorKind::DiskFull, message)
            } else {
                Error::permanent(message)
            }
        }
        error => unavailable(error),
    }
}

/// Like `classify`, but a conflict (HTTP 409) is transient.
pub fn classify_conflict_as_transient(error: DockerError) -> Error {
    if is_conflict(&error) {
        classify(error).with_kind(ErrorKind::Transient)
    } else {
        classify(error)
    }
}

pub fn is_conflict(error: &DockerError) -> bool {
    status_of(error) == Some(CONFLICT)
}

/// Returns the answer, or `None` if the engine has no such object.
pub fn none_if_missing<T>(answer: Result<T, DockerError>) -> Result<Option<T>> {
    match answer {
        Err(error) if status_of(&error) == Some(NOT_FOUND) => Ok(None),
        answer => answer.map(Some).map_err(classify),
    }
}

fn status_of(error: &DockerError) -> Option<u16> {
    match error {
        DockerError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(status_code: u16, message: &str) -> DockerError {
        DockerError::DockerResponseServerError {
            status_code,
            message: message.into(),
        }
    }

    #[test]
    fn a_conflict_keeps_its_message_and_is_transient_only_where_it_can_pass() {
        let in_use = classify(refusal(CONFLICT, "image is in use"));
        assert_eq!(in_use.kind(), ErrorKind::Permanent);
        assert_eq!(in_use.to_string(), "image is in use");

        let name_taken = classify_conflict_as_transient(refusal(CONFLICT, "name is in use"));
        assert_eq!(name_taken.kind(), ErrorKind::Transient);
        assert_eq!(name_taken.to_string(), "name is in use");

        let full = classify(refusal(500, "write /x: no space left on device"));
        assert_eq!(full.kind(), ErrorKind::DiskFull);
        assert!(classify(DockerError::RequestTimeoutError).is_transient());
    }
}
