//! Keeps files that hold a secret out of snapshots, and so out of all that is stored or pushed.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;
use zeroshot_protocol::ids::ObjectId;

use super::command::{Git, items};
use super::quarantine::Quarantine;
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
struct Written<'a> {
    path: &'a [u8],
    /// A submodule has none.
    blob: Option<&'a str>,
    /// The mode and the id that it had, which are zeros for a new file.
    earlier: [&'a str; 2],
}

impl Quarantine<'_> {
    /// `tree` is what the index holds. Returns it with each file that holds a secret as it was in
    /// `earlier`. The folder is left as it is.
    pub async fn remove_leaks(
        &self,
        earlier: &ObjectId,
        tree: &ObjectId,
        scanner: &SecretScanner,
    ) -> anyhow::Result<(ObjectId, Vec<SecretFinding>)> {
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
        let files = written(&listing).context("cannot read Git's list of changes")?;
        let findings = self.search(&files, scanner).await?;
        let mut private = BTreeSet::from_iter(findings.iter().flatten().copied());
        for place in private.clone() {
            if self.base_holds(&scanner.secrets[place].value).await {
                private.remove(&place);
            }
        }
        let (mut leaks, mut entries) = (Vec::new(), Vec::new());
        for (
            Written {
                path,
                earlier: [mode, id],
                ..
            },
            found,
        ) in files.iter().zip(findings)
        {
            if let Some(place) = found.intersection(&private).next() {
                let secret = scanner.secrets[*place].name.clone();
                leaks.push(SecretFinding {
                    path: String::from_utf8_lossy(path).into(),
                    secret,
                });
                entries.extend([format!("{mode} {id}\t").as_bytes(), path, b"\0"].concat());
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

    /// For each file, the places of the secrets in its path or its content.
    async fn search(
        &self,
        files: &[Written<'_>],
        scanner: &SecretScanner,
    ) -> anyhow::Result<Vec<BTreeSet<usize>>> {
        let blobs = files
            .iter()
            .filter_map(|file| file.blob)
            .flat_map(|blob| [blob, "\n"]);
        let git = self.git().input(blobs.collect::<String>().into_bytes());
        let read = |stdout: ChildStdout| async move {
            let mut stdout = BufReader::with_capacity(CHUNK_BYTES, stdout);
            let (mut findings, mut chunk) = (Vec::new(), vec![0; CHUNK_BYTES]);
            for file in files {
                let mut search = scanner.search();
                search.read(&[file.path, b"\0"].concat());
                if file.blob.is_some() {
                    let mut size = String::new();
                    stdout.read_line(&mut size).await?;
                    // Git ends each with a line feed.
                    let mut content = (&mut stdout).take(size.trim().parse::<u64>()? + 1);
                    while content.limit() > 0 {
                        let count = content.read(&mut chunk).await?;
                        ensure!(count > 0, "Git's output ended early");
                        search.read(&chunk[..count]);
                    }
                }
                findings.push(search.found);
            }
            Ok(findings)
        };
        git.stream(&["cat-file", "--buffer", "--batch=%(objectsize)"], read)
            .await
    }

    /// What the source has already, such as the address of a test database, is no secret from it.
    async fn base_holds(&self, value: &str) -> bool {
        let git = Git::new(&self.repository.folder).input(value.into());
        let base = self.repository.base();
        // Git would take any one line for all of it.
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

/// Each entry is `:MODE MODE ID ID STATUS`, and then its path.
fn written(listing: &[u8]) -> Option<Vec<Written<'_>>> {
    let items: Vec<_> = items(listing).collect();
    let files = items.chunks_exact(2).map(|pair| {
        let fields: Vec<_> = str::from_utf8(pair[0])
            .ok()?
            .strip_prefix(':')?
            .split(' ')
            .collect();
        let [old_mode, mode, old_id, id, _] = fields.try_into().ok()?;
        Some(Written {
            path: pair[1],
            blob: (mode != SUBMODULE).then_some(id),
            earlier: [old_mode, old_id],
        })
    });
    files.collect()
}
