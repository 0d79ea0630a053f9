//! Connects to a run's source with the run's own credentials, and never with the server's.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use zeroshot_error::{Context, Error, Result, bail, ensure};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Branch};
use zeroshot_proxy::ServerProxy;

use crate::command::Git;
use crate::failure::CredentialsRefused;

const TIMEOUT: Duration = Duration::from_secs(30);

const CREDENTIAL_HELPER: &str =
    r#"!f() { printf 'username=%s\npassword=%s\n' "$SOURCE_USERNAME" "$SOURCE_PASSWORD"; }; f"#;

const SSH: &str = r#"ssh -F /dev/null -o BatchMode=yes -o ConnectTimeout=20 \
    -o ServerAliveInterval=60 -o IdentitiesOnly=yes -o IdentityAgent=none -i "$SOURCE_SSH/key" \
    -o StrictHostKeyChecking=yes -o GlobalKnownHostsFile=/dev/null \
    -o "UserKnownHostsFile=\"$SOURCE_SSH/known_hosts\"""#;

/// Supplies the credentials for each call to a remote, since some tokens expire within a run.
#[async_trait::async_trait]
pub trait CredentialSource: Send + Sync {
    async fn credentials(&self) -> Result<Option<GitCredentials>>;

    /// Prepares to repeat a call whose credentials were refused `refusals` times in a row. Returns
    /// false if repeating it would not help.
    async fn prepare_retry(&self, _refusals: u32) -> bool {
        false
    }
}

pub struct Remote {
    pub address: Address,
    pub credentials: Box<dyn CredentialSource>,
    /// A file with the certificate authorities to trust.
    pub authorities: Option<PathBuf>,
    /// A private directory that holds the SSH key while Git needs it.
    pub scratch: PathBuf,
    /// Keeps Git off private networks, if this server restricts its own requests.
    pub proxy: Option<Arc<ServerProxy>>,
}

/// Returns the ref to ask `git ls-remote --symref` for. No branch means the default branch.
pub fn ref_to_query(branch: Option<&Branch>) -> String {
    branch.map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"))
}

/// The remote answered, but lacks the branch that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("it has no {0}; push it, or name another")]
pub struct NoBranch(String);

/// Why the tip of a branch could not be found.
#[derive(Debug, thiserror::Error)]
pub enum TipError {
    #[error(transparent)]
    NoBranch(#[from] NoBranch),
    #[error(transparent)]
    Unreachable(#[from] Error),
}

impl From<TipError> for Error {
    fn from(error: TipError) -> Self {
        match error {
            TipError::NoBranch(missing) => Self::permanent(missing),
            TipError::Unreachable(error) => error,
        }
    }
}

/// Fails if the output of `git ls-remote` or `git rev-parse` has ids of another hash than SHA-1.
pub fn check_object_format(listing: &str) -> Result<()> {
    let mut ids = listing.lines().filter_map(|line| line.split('\t').next());
    let is_sha256 = |id: &str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(
        !ids.any(is_sha256),
        "SHA-256 repositories are not supported; use a repository with Git's default object \
         format, SHA-1"
    );
    Ok(())
}

/// Finds a branch and its last commit in the output of `git ls-remote --symref`.
pub fn parse_tip(listing: &str, branch: Option<Branch>) -> Result<(Branch, ObjectId), NoBranch> {
    let wanted = ref_to_query(branch.as_ref());
    let default = || {
        values(listing, &wanted)
            .find_map(|value| value.strip_prefix("ref: refs/heads/")?.parse().ok())
    };
    let branch = branch
        .or_else(default)
        .ok_or(NoBranch("default branch".into()))?;
    let tip = values(listing, &wanted).find_map(|value| value.parse().ok());
    let tip = tip.ok_or_else(|| NoBranch(format!("branch `{branch}`")))?;
    Ok((branch, tip))
}

impl Remote {
    /// Returns the last commit of each branch, or `None` for a branch that does not exist.
    pub async fn tips<const COUNT: usize>(
        &self,
        branches: [&str; COUNT],
    ) -> Result<[Option<ObjectId>; COUNT]> {
        let refs = branches.map(|branch| format!("refs/heads/{branch}"));
        let listing = self.list(&refs.each_ref().map(String::as_str)).await?;
        Ok(refs.map(|name| values(&listing, &name).find_map(|value| value.parse().ok())))
    }

    /// Returns a branch whose name is a directory of `branch`'s, or the other way round. Git cannot
    /// hold both `a` and `a/b`.
    pub async fn nested_branch(&self, branch: &str) -> Result<Option<String>> {
        let top = branch.split('/').next().unwrap_or(branch);
        let patterns = [format!("refs/heads/{top}"), format!("refs/heads/{top}/*")];
        let listing = self.list(&patterns.each_ref().map(String::as_str)).await?;
        let mut names = listing
            .lines()
            .filter_map(|line| Some(line.split_once("\trefs/heads/")?.1));
        let is_inside = |inner: &str, outer: &str| inner.starts_with(&format!("{outer}/"));
        let nested = names.find(|name| is_inside(name, branch) || is_inside(branch, name));
        Ok(nested.map(Into::into))
    }

    /// Returns `branch`, or else the default branch, with its last commit.
    pub async fn tip(&self, branch: Option<Branch>) -> Result<(Branch, ObjectId), TipError> {
        let listing = self.list(&[&ref_to_query(branch.as_ref())]).await?;
        Ok(parse_tip(&listing, branch)?)
    }

    pub(crate) async fn list(&self, wanted: &[&str]) -> Result<String> {
        let listing = self.run(&self.scratch, &["ls-remote", "--symref"], wanted);
        let listing = tokio::time::timeout(TIMEOUT, listing)
            .await
            .map_err(|_| Error::transient("the remote gave no answer in 30 seconds"))??;
        let listing = String::from_utf8_lossy(&listing);
        check_object_format(&listing)?;
        Ok(listing.into())
    }

    /// Runs `git COMMAND... -- ADDRESS REFS...`.
    pub(crate) async fn run(
        &self,
        repository: &Path,
        command: &[&str],
        refs: &[&str],
    ) -> Result<Vec<u8>> {
        let address = self.address.to_string();
        let arguments = [command, &["--", &address], refs].concat();
        self.run_with(repository, &arguments, |git| git).await
    }

    /// Runs a command that has the credentials for the remote, and knows it as `origin`.
    /// `configure` may add settings or input.
    pub(crate) async fn run_with(
        &self,
        repository: &Path,
        arguments: &[&str],
        configure: impl Fn(Git) -> Git,
    ) -> Result<Vec<u8>> {
        let mut refusals = 0;
        loop {
            let git = configure(self.command(repository).await?);
            let error = match git.run(arguments).await {
                Err(error) if error.is_caused_by::<CredentialsRefused>() => error,
                Err(error) => return Err(self.proxy_failure().unwrap_or(error)),
                output => return output,
            };
            refusals += 1;
            if !self.credentials.prepare_retry(refusals).await {
                return Err(error);
            }
        }
    }

    /// Git reports a request that the proxy has turned away only by its HTTP status.
    fn proxy_failure(&self) -> Option<Error> {
        self.proxy.as_ref()?.take_failure()
    }

    /// SSH cannot use the proxy, so it is given an address that has been checked.
    async fn ssh_command(&self) -> Result<String> {
        let Some(proxy) = &self.proxy else {
            return Ok(SSH.into());
        };
        let destination = self.address.destination();
        let destination = destination.context("the repository's host is not a valid name")?;
        let address = proxy.resolve(&destination).await?;
        let host = destination.host();
        let host = host.trim_matches(['[', ']']);
        let known_as = match destination.port() {
            22 => host.into(),
            port => format!("[{host}]:{port}"),
        };
        Ok(format!(
            "{SSH} -o HostName={address} -o 'HostKeyAlias={known_as}'"
        ))
    }

    async fn command(&self, repository: &Path) -> Result<Git> {
        // Git LFS needs a directory to be written as a URL.
        let origin = match &self.address {
            Address::Directory(path) => format!("file://{}", path.display()),
            address => address.to_string(),
        };
        let mut git = Git::new(repository)
            .over_network()
            .setting(&format!("remote.origin.url={origin}"))
            .env("GIT_ALLOW_PROTOCOL", self.protocol());
        if let Some(authorities) = &self.authorities {
            git = git.env("GIT_SSL_CAINFO", authorities);
        }
        if let Some(proxy) = &self.proxy {
            git = git.through_proxy(proxy.url());
        }
        let ssh_files = tempfile::tempdir_in(&self.scratch)?;
        match (&self.address, &self.credentials.credentials().await?) {
            (Address::Https(url), Some(GitCredentials::Https { username, password })) => {
                // The helper is bound to the origin, so that a redirect to another host gets
                // nothing.
                let key = format!("credential.{}.helper", url.origin().ascii_serialization());
                git = git
                    .env("GIT_CONFIG_COUNT", "1")
                    .env("GIT_CONFIG_KEY_0", key)
                    .env("GIT_CONFIG_VALUE_0", CREDENTIAL_HELPER)
                    .env("SOURCE_USERNAME", username.expose().trim())
                    .env(
                        "SOURCE_PASSWORD",
                        password.expose().trim_end_matches(['\r', '\n']),
                    );
            }
            (
                Address::Ssh(_),
                Some(GitCredentials::Ssh {
                    private_key,
                    known_hosts,
                    ..
                }),
            ) => {
                write_for_ssh(&ssh_files.path().join("key"), private_key.expose())?;
                write_for_ssh(&ssh_files.path().join("known_hosts"), known_hosts.expose())?;
                git = git
                    .env("GIT_SSH_COMMAND", self.ssh_command().await?)
                    .env("GIT_SSH_VARIANT", "ssh")
                    .env("SOURCE_SSH", ssh_files.path());
            }
            (_, Some(GitCredentials::User { settings, .. })) => {
                git = git.with_user_settings(settings)
            }
            (Address::Ssh(_), _) => {
                bail!("an SSH source needs an SSH key; pass one with `--source-connection`")
            }
            _ => {}
        }
        Ok(git.with_temporary_files(ssh_files))
    }

    fn protocol(&self) -> &'static str {
        match self.address {
            Address::Https(_) => "https",
            Address::Ssh(_) => "ssh",
            Address::Directory(_) => "file",
        }
    }
}

/// Returns the values that `ls-remote` output has for one ref.
fn values<'a>(listing: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    listing
        .lines()
        .filter_map(move |line| line.strip_suffix(name)?.strip_suffix('\t'))
}

/// Writes a private file with Unix line ends. SSH refuses a key with Windows line ends, or without
/// the final one, which `$(cat key)` drops.
pub(crate) fn write_for_ssh(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    text.trim()
        .lines()
        .try_for_each(|line| writeln!(file, "{line}"))
}

#[cfg(test)]
mod tests {
    use zeroshot_protocol::time::Timestamp;

    use super::*;
    use crate::testing::TestRepository;

    /// Credentials that allow two retries, like a GitHub App's new token.
    struct NewToken;

    #[async_trait::async_trait]
    impl CredentialSource for NewToken {
        async fn credentials(&self) -> Result<Option<GitCredentials>> {
            Ok(None)
        }

        async fn prepare_retry(&self, refusals: u32) -> bool {
            refusals <= 2
        }
    }

    #[tokio::test]
    async fn a_push_is_repeated_only_if_its_credentials_were_refused() {
        let test = TestRepository::new().await;
        let repository = &test.repository;
        let tree = test.snapshot().await;
        let commit = repository.write_commit(&tree, &[], "", Timestamp(0));
        let commit = commit.await.unwrap();
        let script = test.path("refuse");
        test.shell(&format!(
            "cd ..; git init -q --bare remote; mkdir -p remote/hooks
             printf '#!/bin/sh\\necho push >> {}; echo Authentication failed >&2; exit 1' > refuse
             chmod +x refuse; cp refuse remote/hooks/pre-receive",
            test.path("pushes").display()
        ));
        let remote = Remote {
            address: Address::Directory(test.path("remote")),
            credentials: Box::new(NewToken),
            authorities: None,
            proxy: None,
            scratch: test.path(""),
        };
        let count_pushes = || test.shell("wc -l < ../pushes; rm ../pushes");

        let rejected = repository.push(&remote, "main", &commit, None).await;
        assert!(rejected.unwrap_err().to_string().contains("hook declined"));
        assert_eq!(count_pushes(), "1");

        // The script now stands for a server that refuses before it takes any commit.
        let server = format!("--receive-pack={}", script.display());
        let update = format!("{commit}:refs/heads/main");
        let refused = remote
            .run(&repository.directory, &["push", &server], &[&update])
            .await;
        assert!(refused.is_err());
        assert_eq!(count_pushes(), "3");
    }
}
