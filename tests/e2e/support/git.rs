//! A Git remote with one commit, and real servers for it.

use std::fs;

use tempfile::TempDir;

use super::*;

pub const LOGIN: [&str; 2] = ["robot", "git-password-4711"];

pub const COMMIT: &str = "git -c user.name=t -c user.email=t@example.invalid commit -qm";
pub const FOLDERS: [&str; 2] = ["--allow-source-folder", "/"];

pub struct Remote {
    folder: TempDir,
    pub base: String,
}

impl Remote {
    pub fn new() -> Self {
        let mut remote = Self {
            folder: TempDir::new().unwrap(),
            base: String::new(),
        };
        remote.shell(
            "git init -q --bare -b main app.git; git init -q -b main work; cd work
             echo 'echo hello' > greet.sh; echo cache/ > .gitignore
             git add .; git -c user.name=t -c user.email=t@example.invalid commit -qm start
             git push -q ../app.git main",
        );
        remote.base = remote.git(&["rev-parse", "main"]);
        remote
    }

    /// With a second commit, of what the script makes.
    pub fn with(script: &str) -> Self {
        let mut remote = Self::new();
        remote.shell(&format!(
            "cd work\n{script}\ngit add .; {COMMIT} more; git push -q ../app.git main"
        ));
        remote.base = remote.git(&["rev-parse", "main"]);
        remote
    }

    /// For a target that is served with `FOLDERS`.
    pub fn as_folder(&self) -> Value {
        self.source(&self.path("app.git"))
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        command("git")
            .args(["-C", &self.path("app.git")])
            .args(arguments)
            .text()
    }

    pub fn shell(&self, script: &str) -> String {
        command("sh")
            .args(["-ec", script])
            .current_dir(self.folder.path())
            .text()
    }

    pub fn source(&self, url: &str) -> Value {
        json!({"repository": url, "branch": "main", "revision": self.base, "remote": {"url": url}})
    }

    /// Serves it behind `LOGIN`, with a certificate from the private authority in `ca.pem`.
    pub fn over_https(&self) -> (Daemon, String) {
        self.over_https_at("127.0.0.1")
    }

    pub fn over_https_at(&self, host: &str) -> (Daemon, String) {
        certify(self.folder.path(), host);
        let mut server = python();
        server
            .arg(project().join("tests/servers/git_https.py"))
            .arg(host);
        server.args([
            self.path(""),
            self.path("server.pem"),
            self.path("server.key"),
            LOGIN.join(":"),
        ]);
        let (daemon, port) = Daemon::start(&mut server);
        (daemon, format!("https://{host}:{port}/app.git"))
    }

    /// Serves it to the key in `client`. The server's key is in `known_hosts`.
    pub fn over_ssh(&self) -> (Daemon, String) {
        self.over_ssh_as(&self.path("app.git")[1..])
    }

    /// Under any path, as a forge would.
    pub fn over_ssh_as(&self, path: &str) -> (Daemon, String) {
        let port = free_port();
        let user = self.shell(&format!(
            "for key in host client; do ssh-keygen -q -t ed25519 -N '' -f $key; done
             echo \"[127.0.0.1]:{port} $(cat host.pub)\" > known_hosts
             id -un"
        ));
        let (host, client) = (self.path("host"), self.path("client.pub"));
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {host}\nAuthorizedKeysFile {client}\n\
             StrictModes no\nPidFile none\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
             ForceCommand ${{SSH_ORIGINAL_COMMAND%% *}} {}\n",
            self.path("app.git")
        );
        fs::write(self.path("sshd_config"), config).unwrap();
        let serve = format!(
            "exec {} -D -e -f {} 2>&1",
            tool("ZEROSHOT_TEST_SSHD").display(),
            self.path("sshd_config")
        );
        let (daemon, line) = Daemon::start(command("sh").args(["-c", &serve]));
        assert_has(line, "Server listening");
        (daemon, format!("ssh://{user}@127.0.0.1:{port}/{path}"))
    }
}

pub fn https_login() -> Value {
    json!({"kind": "https", "username": LOGIN[0], "password": LOGIN[1]})
}

/// A connection that holds `LOGIN`, bound to the host of `url`.
pub fn stored_login(url: &str) -> Value {
    json!({"GIT_USERNAME": LOGIN[0], "GIT_PASSWORD": LOGIN[1], "GIT_HOST": url.split('/').nth(2)})
}
