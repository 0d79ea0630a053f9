//! Keeps files that hold a secret out of snapshots, and so out of all that is stored or pushed.

use std::collections::BTreeSet;
use std::fmt;

use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;
use zeroshot_error::{Error, Result, ensure};
use zeroshot_protocol::ids::ObjectId;

use crate::changed_files::{ChangedFile, changed_files};
use crate::command::Git;
use crate::lfs;
use crate::quarantine::Quarantine;
use zeroshot_redact::SecretScanner;

const CHUNK_BYTES: usize = 64 << 10;

pub struct SecretFinding {
    path: String,
    /// The secret's name.
    secret: String,
}

impl fmt::Display for SecretFinding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` holds {}", self.path, self.secret)
    }
}

impl Quarantine<'_> {
    /// Reverts each file of `tree` that holds a secret to its state in `earlier`, and returns the
    /// resulting tree. `tree` must be what the index holds. The workspace itself is not changed.
    pub async fn remove_leaks(
        &self,
        earlier: &ObjectId,
        tree: &ObjectId,
        scanner: &SecretScanner,
    ) -> Result<(ObjectId, Vec<SecretFinding>)> {
        if scanner.secrets.is_empty() || earlier == tree {
            return Ok((tree.clone(), Vec::new()));
        }
        let files = changed_files(self.git(), earlier, tree, &[]).await?;
        let findings = self.search(&files, scanner).await?;
        let mut secrets_not_in_base = BTreeSet::from_iter(findings.iter().flatten().copied());
        for index in secrets_not_in_base.clone() {
            if self.base_contains(&scanner.secrets[index].value).await {
                secrets_not_in_base.remove(&index);
            }
        }
        let mut leaks = Vec::new();
        let mut leaking_files = Vec::new();
        for (file, found) in files.iter().zip(findings) {
            if let Some(index) = found.intersection(&secrets_not_in_base).next() {
                leaks.push(SecretFinding {
                    path: file.path.display().to_string(),
                    secret: scanner.secrets[*index].name.clone(),
                });
                leaking_files.push(file);
            }
        }
        Ok((self.revert(tree, &leaking_files).await?, leaks))
    }

    /// Returns, for each file, the indexes of the scanner's secrets in its path or its content. The
    /// content of an LFS file is searched too.
    async fn search(
        &self,
        files: &[ChangedFile],
        scanner: &SecretScanner,
    ) -> Result<Vec<BTreeSet<usize>>> {
        let blobs = files
            .iter()
            .filter_map(ChangedFile::blob)
            .flat_map(|blob| [blob, "\n"]);
        let git = self.git().input(blobs.collect::<String>().into_bytes());
        let read = |stdout: ChildStdout| async move {
            let mut stdout = BufReader::with_capacity(CHUNK_BYTES, stdout);
            let mut findings = Vec::new();
            let mut chunk = vec![0; CHUNK_BYTES];
            for file in files {
                let mut scan = scanner.start_file();
                scan.feed(&[file.path.as_os_str().as_encoded_bytes(), b"\0"].concat());
                if file.blob().is_some() {
                    let mut size = String::new();
                    stdout.read_line(&mut size).await?;
                    let size: u64 = size.trim().parse().map_err(Error::permanent)?;
                    // Git ends each blob with a line feed.
                    let mut content = (&mut stdout).take(size + 1);
                    let mut small_file = Vec::new();
                    while content.limit() > 0 {
                        let count = content.read(&mut chunk).await?;
                        ensure!(count > 0, "Git's output ended early");
                        scan.feed(&chunk[..count]);
                        if size <= lfs::MAX_POINTER_BYTES {
                            small_file.extend(&chunk[..count]);
                        }
                    }
                    if let Some(mut content) = self.open_lfs_content(&small_file).await? {
                        while let count @ 1.. = content.read(&mut chunk).await? {
                            scan.feed(&chunk[..count]);
                        }
                    }
                }
                findings.push(scan.found);
            }
            Ok(findings)
        };
        git.stream(&["cat-file", "--buffer", "--batch=%(objectsize)"], read)
            .await
    }

    /// Opens the new content that `blob` points to, if it is an LFS pointer.
    async fn open_lfs_content(&self, blob: &[u8]) -> Result<Option<File>> {
        let oid = str::from_utf8(blob).ok().and_then(lfs::parse_pointer);
        match oid.map(|oid| self.lfs_content(oid)) {
            Some(file) if file.exists() => Ok(Some(File::open(file).await?)),
            _ => Ok(None),
        }
    }

    /// Returns true if the base already has this value, as with the address of a test database.
    /// Such a value is not treated as a leak.
    async fn base_contains(&self, value: &str) -> bool {
        let git = Git::new(&self.repository.directory).input(value.into());
        let base = self.repository.base();
        // `git grep` would take a match of any one line for a match of the whole value.
        !value.contains('\n')
            && git
                .run(&[
                    "grep",
                    "--quiet",
                    "--fixed-strings",
                    "-f",
                    "-",
                    base.as_str(),
                ])
                .await
                .is_ok()
    }
}
