//! Signs a commit, with the user's own setup or with a key from a connection.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Command;
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_protocol::commit_identity::{CommitIdentity, Person, Signing};
use zeroshot_protocol::ids::ObjectId;

use crate::command::Git;
use crate::remote::write_for_ssh;

/// The signing program may be waiting for a passphrase or a touch that never comes.
const TIMEOUT: Duration = Duration::from_secs(120);
const OPENPGP_HEADER: &str = "-----BEGIN PGP PRIVATE KEY BLOCK-----";
/// Makes GnuPG fail on a key with a passphrase, where it would otherwise ask on a terminal.
const GPG_CONFIGURATION: &str = "batch\npinentry-mode error\n";

/// Runs `git`, whose `arguments` create a commit, so that it signs that commit.
pub(crate) async fn commit(
    git: Git,
    mut arguments: Vec<&str>,
    signing: &Signing,
    committer: &Person,
    scratch: &Path,
) -> Result<ObjectId> {
    arguments.push("--gpg-sign");
    let sign = async {
        match signing {
            Signing::User {
                settings,
                variables,
            } => {
                let mut git = git.with_user_settings(settings);
                for (name, value) in variables {
                    git = git.env(name, value);
                }
                git.object_id(&arguments).await
            }
            Signing::Key { private_key } => {
                sign_with_key(git, &arguments, private_key.expose(), committer, scratch).await
            }
        }
    };
    let timed_out = || Error::permanent("the signing program gave no answer in two minutes");
    let signed = tokio::time::timeout(TIMEOUT, sign).await;
    signed.unwrap_or_else(|_| Err(timed_out())).with_context(|| match signing {
        Signing::User { .. } => {
            "cannot sign a commit, which `commit.gpgSign` asks for; unlock your key in its \
             agent, and see that `git commit` signs without asking"
                .into()
        }
        Signing::Key { .. } => format!(
            "cannot sign a commit with {}; it must be an SSH private key, or an OpenPGP one for \
             {}, and have no passphrase",
            CommitIdentity::KEY_FIELD,
            committer.email
        ),
    })
}

async fn sign_with_key(
    git: Git,
    arguments: &[&str],
    key: &str,
    committer: &Person,
    scratch: &Path,
) -> Result<ObjectId> {
    let directory = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(scratch)?;
    let key_file = directory.path().join("key");
    write_for_ssh(&key_file, key)?;
    if !key.contains(OPENPGP_HEADER) {
        let git = git
            .setting("gpg.format=ssh")
            .setting(&format!("user.signingKey={}", key_file.display()))
            .env("SSH_ASKPASS", "false")
            .env("SSH_ASKPASS_REQUIRE", "force");
        return git.object_id(arguments).await;
    }
    // GnuPG's agent has its sockets in the home directory, whose path must therefore be short. The
    // agent exits when that directory is removed.
    let links = TempDir::new()?;
    let home = links.path().join("gnupg");
    symlink(directory.path(), &home)?;
    fs::write(home.join("gpg.conf"), GPG_CONFIGURATION)?;
    import_openpgp_key(&home, &key_file).await?;
    // A forge verifies the signature only if the key has the committer's address.
    let git = git
        .setting(&format!("user.signingKey=<{}>", committer.email))
        .env("GNUPGHOME", &home);
    git.object_id(arguments).await
}

async fn import_openpgp_key(home: &Path, key_file: &Path) -> Result<()> {
    let output = Command::new("gpg")
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GNUPGHOME", home)
        .args(["--quiet", "--import"])
        .arg(key_file)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .context("cannot run `gpg`; install it on the machine that runs Zeroshot")?;
    // GnuPG's messages quote the lines of a damaged key.
    ensure!(output.status.success(), "`gpg` cannot import the key");
    Ok(())
}
