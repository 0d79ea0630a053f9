//! The Docker images that tests of environments use.

use std::sync::Once;

use super::*;

/// Like the official image, this one starts as root, and changes to the user `postgres`.
const POSTGRES_DOCKERFILE: &str = r#"ARG BASE
FROM $BASE
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql
CMD ["sh", "-ec", "pg_ctlcluster $(ls /etc/postgresql) main start --foreground"]
RUN sed -i 's/scram-sha-256/trust/' /etc/postgresql/*/main/pg_hba.conf
"#;

/// Returns a bare Debian image, which has neither Git nor an agent.
pub fn bare() -> &'static str {
    let inspected = command("docker")
        .args(["image", "inspect", "zeroshot-base"])
        .output();
    if inspected.unwrap().status.success() {
        "zeroshot-base"
    } else {
        "debian:bookworm-slim"
    }
}

/// Returns an image that serves Postgres on port 5432 with no password, and has `psql`.
pub fn postgres() -> &'static str {
    const NAME: &str = "zeroshot-test-postgres";
    static BUILT: Once = Once::new();
    BUILT.call_once(|| build(NAME, POSTGRES_DOCKERFILE));
    NAME
}

/// Builds an image from a Dockerfile in which `$BASE` is the bare image.
pub fn build(name: &str, dockerfile: &str) {
    command("docker")
        .args(["build", "--quiet", "--tag", name, "--build-arg"])
        .args([&format!("BASE={}", bare()), "-"])
        .stdin(stdin_from(dockerfile))
        .text();
}
