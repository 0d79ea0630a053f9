//! A Git repository in a temporary directory, and real HTTPS and SSH servers for it.

use std::fs;

use tempfile::TempDir;

use super::*;

/// The user name and password that the HTTPS server accepts.
pub const LOGIN: [&str; 2] = ["robot", "git-password-4711"];

/// A shell command that commits without any Git configuration. Append the message.
pub const COMMIT: &str = "git -c user.name=t -c user.email=t@example.invalid commit -qm";
/// The flags that let a target use any directory as a source.
pub const ALLOW_DIRECTORIES: [&str; 2] = ["--allow-source-folder", "/"];

/// A bare repository, `app.git`, with a working copy, `work`, beside it.
pub struct Remote {
    directory: TempDir,
    /// The commit that `source` names, which is at first the tip of `main`.
    pub base: String,
}

impl Remote {
    /// Creates a repository whose only commit has `greet.sh` and `.gitignore`.
    pub fn new() -> Self {
        let mut remote = Self {
            directory: TempDir::new().unwrap(),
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

    /// Creates a repository with a second commit, which holds the changes that `script` makes.
    pub fn with(script: &str) -> Self {
        let mut remote = Self::new();
        remote.shell(&format!(
            "cd work\n{script}\ngit add .; {COMMIT} more; git push -q ../app.git main"
        ));
        remote.base = remote.git(&["rev-parse", "main"]);
        remote
    }

    /// Returns a source that names the repository by its path. The target needs
    /// `ALLOW_DIRECTORIES`.
    pub fn directory_source(&self) -> Value {
        self.source(&self.path("app.git"))
    }

    /// Returns the path of `name` in the temporary directory.
    pub fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Runs Git in the bare repository.
    pub fn git(&self, arguments: &[&str]) -> String {
        command("git")
            .args(["-C", &self.path("app.git")])
            .args(arguments)
            .text()
    }

    /// Runs `script` in the temporary directory.
    pub fn shell(&self, script: &str) -> String {
        command("sh")
            .args(["-ec", script])
            .current_dir(self.directory.path())
            .text()
    }

    /// Returns a submission's `source` for the base commit at `url`.
    pub fn source(&self, url: &str) -> Value {
        json!({"repository": url, "branch": "main", "revision": self.base, "remote": {"url": url}})
    }

    /// Serves the repository over HTTPS, and returns the server and the URL. The server requires
    /// `LOGIN`, and its certificate is signed by the authority in `ca.pem`.
    pub fn over_https(&self) -> (Daemon, String) {
        self.over_https_at("127.0.0.1")
    }

    pub fn over_https_at(&self, host: &str) -> (Daemon, String) {
        create_certificates(self.directory.path(), host);
        let mut server = python();
        server
            .arg(project_root().join("tests/servers/git_https.py"))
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

    /// Serves the repository over SSH, and returns the server and the URL. The client's key is in
    /// the file `client`, and the server's key is in `known_hosts`.
    pub fn over_ssh(&self) -> (Daemon, String) {
        self.over_ssh_as(&self.path("app.git")[1..])
    }

    /// Serves the repository over SSH, with `path` in its URL, as a forge would.
    pub fn over_ssh_as(&self, path: &str) -> (Daemon, String) {
        let port = free_port();
        let user = self.shell(&format!(
            "for key in host client; do ssh-keygen -q -t ed25519 -N '' -f $key; done
             echo \"[127.0.0.1]:{port} $(cat host.pub)\" > known_hosts
             id -un"
        ));
        let host = self.path("host");
        let client = self.path("client.pub");
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {host}\nAuthorizedKeysFile {client}\n\
             StrictModes no\nPidFile none\nPasswordAuthentication no\n\
             KbdInteractiveAuthentication no\n\
             ForceCommand ${{SSH_ORIGINAL_COMMAND%% *}} {}\n",
            self.path("app.git")
        );
        fs::write(self.path("sshd_config"), config).unwrap();
        let serve = format!(
            "exec {} -D -e -f {} 2>&1",
            tool_path("ZEROSHOT_TEST_SSHD").display(),
            self.path("sshd_config")
        );
        let (daemon, line) = Daemon::start(command("sh").args(["-c", &serve]));
        assert_contains(line, "Server listening");
        (daemon, format!("ssh://{user}@127.0.0.1:{port}/{path}"))
    }
}

/// Returns `LOGIN` as a submission's `gitCredentials`.
pub fn https_login() -> Value {
    json!({"kind": "https", "username": LOGIN[0], "password": LOGIN[1]})
}

/// Returns the values of a connection that holds `LOGIN`, bound to the host of `url`.
pub fn stored_login(url: &str) -> Value {
    json!({"GIT_USERNAME": LOGIN[0], "GIT_PASSWORD": LOGIN[1], "GIT_HOST": url.split('/').nth(2)})
}
