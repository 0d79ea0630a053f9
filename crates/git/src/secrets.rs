//! Keeps files that hold a secret out of snapshots, and so out of all that is stored or pushed.

use std::collections::BTreeSet;
use std::fmt;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_protocol::ids::ObjectId;

use crate::command::Git;
use crate::lists::items;
use crate::quarantine::Quarantine;
use zeroshot_redact::SecretScanner;

const SUBMODULE: &str = "160000";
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

/// A file that was added or changed.
struct ChangedFile<'a> {
    path: &'a [u8],
    /// The file's content. A submodule has none.
    blob: Option<&'a str>,
    /// The mode and the id that the file had before, which are zeros for a new file.
    old_mode: &'a str,
    old_id: &'a str,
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
        let diff = [
            "diff-tree",
            "-r",
            "-z",
            "--diff-filter=d",
            earlier.as_str(),
            tree.as_str(),
        ];
        let listing = self.git().run(&diff).await?;
        let files = parse_changes(&listing).context("cannot read Git's list of changes")?;
        let findings = self.search(&files, scanner).await?;
        let mut secrets_not_in_base = BTreeSet::from_iter(findings.iter().flatten().copied());
        for index in secrets_not_in_base.clone() {
            if self.base_contains(&scanner.secrets[index].value).await {
                secrets_not_in_base.remove(&index);
            }
        }
        let mut leaks = Vec::new();
        let mut entries = Vec::new();
        for (file, found) in files.iter().zip(findings) {
            if let Some(index) = found.intersection(&secrets_not_in_base).next() {
                leaks.push(SecretFinding {
                    path: String::from_utf8_lossy(file.path).into(),
                    secret: scanner.secrets[*index].name.clone(),
                });
                let mode_and_id = format!("{} {}\t", file.old_mode, file.old_id);
                entries.extend([mode_and_id.as_bytes(), file.path, b"\0"].concat());
            }
        }
        if leaks.is_empty() {
            return Ok((tree.clone(), leaks));
        }
        self.git()
            .input(entries)
            .run(&["update-index", "-z", "--index-info"])
            .await?;
        Ok((self.git().object_id(&["write-tree"]).await?, leaks))
    }

    /// Returns, for each file, the indexes of the scanner's secrets in its path or its content.
    async fn search(
        &self,
        files: &[ChangedFile<'_>],
        scanner: &SecretScanner,
    ) -> Result<Vec<BTreeSet<usize>>> {
        let blobs = files
            .iter()
            .filter_map(|file| file.blob)
            .flat_map(|blob| [blob, "\n"]);
        let git = self.git().input(blobs.collect::<String>().into_bytes());
        let read = |stdout: ChildStdout| async move {
            let mut stdout = BufReader::with_capacity(CHUNK_BYTES, stdout);
            let mut findings = Vec::new();
            let mut chunk = vec![0; CHUNK_BYTES];
            for file in files {
                let mut scan = scanner.start_file();
                scan.feed(&[file.path, b"\0"].concat());
                if file.blob.is_some() {
                    let mut size = String::new();
                    stdout.read_line(&mut size).await?;
                    let size: u64 = size.trim().parse().map_err(Error::permanent)?;
                    // Git ends each blob with a line feed.
                    let mut content = (&mut stdout).take(size + 1);
                    while content.limit() > 0 {
                        let count = content.read(&mut chunk).await?;
                        ensure!(count > 0, "Git's output ended early");
                        scan.feed(&chunk[..count]);
                    }
                }
                findings.push(scan.found);
            }
            Ok(findings)
        };
        git.stream(&["cat-file", "--buffer", "--batch=%(objectsize)"], read)
            .await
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

/// Parses `diff-tree` output, in which each entry is `:MODE MODE ID ID STATUS` and then a path.
fn parse_changes(listing: &[u8]) -> Option<Vec<ChangedFile<'_>>> {
    let items: Vec<_> = items(listing).collect();
    let files = items.chunks_exact(2).map(|pair| {
        let fields: Vec<_> = str::from_utf8(pair[0])
            .ok()?
            .strip_prefix(':')?
            .split(' ')
            .collect();
        let [old_mode, mode, old_id, id, _] = fields.try_into().ok()?;
        Some(ChangedFile {
            path: pair[1],
            blob: (mode != SUBMODULE).then_some(id),
            old_mode,
            old_id,
        })
    });
    files.collect()
}
