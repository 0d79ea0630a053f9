//! The stand-in for the internet, `tests/servers/internet.py`. A target reaches it as its outbound
//! proxy, so every name under `example.test` is a public host with a private authority.

use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use super::*;

const LOGIN: &str = "target:outbound-password";

/// Defines `get URL`, which logs `URL: reached`, or `URL: refused` for the status 403. Any other
/// result is logged as the statuses of the tunnel and the request.
pub const GET: &str = r#"get() {
    statuses=$(curl -s --noproxy '' -o /dev/null -w '%{http_connect} %{http_code}' "$1/page" || :)
    echo "$1: $(echo "$statuses" | sed 's/.*403.*/refused/; s/.* 200/reached/')" >&2
}"#;

pub struct Internet {
    _server: Daemon,
    directory: TempDir,
    url: String,
}

impl Internet {
    pub fn start() -> Self {
        let directory = TempDir::new().unwrap();
        create_certificates(directory.path(), "127.0.0.1");
        fs::create_dir(directory.path().join("site")).unwrap();
        fs::write(directory.path().join("site/page"), "reached").unwrap();
        let mut server = python();
        server.arg(project_root().join("tests/servers/internet.py"));
        let (server, port) = Daemon::start(server.arg(directory.path()).arg(LOGIN));
        Self {
            _server: server,
            directory,
            url: format!("http://{LOGIN}@127.0.0.1:{port}"),
        }
    }

    /// Returns the directory whose files every host serves.
    pub fn site(&self) -> PathBuf {
        self.directory.path().join("site")
    }

    pub fn authority(&self) -> String {
        self.directory.path().join("ca.pem").display().to_string()
    }

    pub fn variables(&self) -> [(&str, &str); 3] {
        // With no attempts, the server sends no query for a test's names to a real resolver.
        [
            ("HTTP_PROXY", &self.url),
            ("HTTPS_PROXY", &self.url),
            ("RES_OPTIONS", "attempts:0"),
        ]
    }

    /// Starts a target with Docker behind this proxy.
    pub fn target(&self, arguments: &[&str]) -> Target {
        let authority = ["--git-ca", &self.authority()];
        Target::docker_with(&[&authority, arguments].concat(), &self.variables())
    }

    /// Returns the hosts that have been asked for.
    pub fn hosts(&self) -> BTreeSet<String> {
        let log = fs::read_to_string(self.directory.path().join("hosts.log"));
        log.unwrap_or_default().lines().map(Into::into).collect()
    }
}
