//! The tags and remote-tracking branches that a workspace has, as a developer's clone would.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::command::Git;
use crate::layout::replace_file;

const PACKED_REFS: &str = "packed-refs";
const ORIGIN_HEAD: &str = "refs/remotes/origin/HEAD";

#[derive(Default)]
pub struct Refs {
    /// The object of each ref, by its full name in a clone.
    targets: BTreeMap<String, ObjectId>,
    /// The full name of the remote-tracking branch that `origin/HEAD` points to.
    origin_head: Option<String>,
}

impl Refs {
    /// Converts the output of `git ls-remote --symref` to the refs that a clone would have.
    pub(crate) fn of_remote(listing: &str) -> Self {
        let tracking = |name: &str| Some(tracking_branch(name.strip_prefix("refs/heads/")?));
        let mut refs = Self::parse(listing, "HEAD");
        refs.origin_head = refs.origin_head.as_deref().and_then(tracking);
        let targets = refs.targets.into_iter().filter_map(|(name, id)| {
            let name = match name.as_str() {
                "HEAD" => refs.origin_head.clone()?,
                _ if name.starts_with("refs/tags/") => name,
                _ => tracking(&name)?,
            };
            Some((name, id))
        });
        refs.targets = targets.collect();
        refs
    }

    /// Reads the refs of a user's clone. An agent may have written its configuration, so it is read
    /// like a remote, which runs nothing from there.
    pub async fn of_clone(git_directory: &Path, scratch: &Path) -> Result<Self> {
        let address = git_directory.to_string_lossy();
        let list = ["ls-remote", "--symref", "--", &address];
        let listing = Git::new(scratch).run(&list).await?;
        let mut refs = Self::parse(&String::from_utf8_lossy(&listing), ORIGIN_HEAD);
        refs.targets.retain(|name, _| {
            let is_shared = name.starts_with("refs/tags/") || name.starts_with("refs/remotes/");
            is_shared && name != ORIGIN_HEAD
        });
        Ok(refs)
    }

    /// Reads the refs that `write` has given a repository.
    pub(crate) fn read(repository: &Path) -> Self {
        let text = |name| fs::read_to_string(repository.join(name)).unwrap_or_default();
        let mut refs = Self::parse(&text(PACKED_REFS), ORIGIN_HEAD);
        let origin_head = text(ORIGIN_HEAD);
        refs.origin_head = origin_head.trim().strip_prefix("ref: ").map(Into::into);
        refs
    }

    /// Parses lines of `ID NAME`, and the line `ref: TARGET NAME` for the symbolic ref `head`.
    fn parse(listing: &str, head: &str) -> Self {
        let mut refs = Self::default();
        let lines = listing.lines();
        for (value, name) in lines.filter_map(|line| line.rsplit_once(['\t', ' '])) {
            if let Some(target) = value.strip_prefix("ref: ").filter(|_| name == head) {
                refs.origin_head = Some(target.into());
            } else if let Ok(id) = value.parse()
                && !name.ends_with("^{}")
            {
                refs.targets.insert(name.into(), id);
            }
        }
        refs
    }

    /// Replaces a repository's refs. Each file is renamed into place, so a kill leaves no lock.
    pub(crate) fn write(&self, repository: &Path) -> io::Result<()> {
        let lines = self.targets.iter();
        let packed: String = lines.map(|(name, id)| format!("{id} {name}\n")).collect();
        replace_file(repository, PACKED_REFS, &packed)?;
        match &self.origin_head {
            Some(target) if self.targets.contains_key(target) => {
                replace_file(repository, ORIGIN_HEAD, &format!("ref: {target}\n"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the tip of the remote's default branch. A clone that was not made by `git clone`
    /// does not record which that is, so the usual names are tried.
    pub(crate) fn default_branch(&self) -> Option<&ObjectId> {
        let usual = ["main", "master"].map(tracking_branch);
        match &self.origin_head {
            Some(name) => self.targets.get(name),
            None => usual.iter().find_map(|name| self.targets.get(name)),
        }
    }

    pub(crate) fn has_remote_branches(&self) -> bool {
        self.targets
            .keys()
            .any(|name| name.starts_with("refs/remotes/"))
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        self.targets.values()
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.targets.contains_key(name)
    }

    pub(crate) fn insert(&mut self, name: String, target: ObjectId) {
        self.targets.insert(name, target);
    }
}

/// Returns the full name of the ref that tracks one of `origin`'s branches.
pub(crate) fn tracking_branch(branch: &str) -> String {
    format!("refs/remotes/origin/{branch}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remotes_branches_become_tracking_branches_and_its_tags_stay() {
        let [one, two, three] = ["1", "2", "3"].map(|digit| digit.repeat(40));
        let listing = format!(
            "ref: refs/heads/trunk\tHEAD\n{one}\tHEAD\n{two}\trefs/heads/fix/a\n\
             {two}\trefs/pull/1/head\n{three}\trefs/tags/v1\n{one}\trefs/tags/v1^{{}}\n"
        );
        let directory = tempfile::tempdir().unwrap();
        Refs::of_remote(&listing).write(directory.path()).unwrap();
        let refs = Refs::read(directory.path());
        assert_eq!(refs.origin_head.unwrap(), "refs/remotes/origin/trunk");
        let targets = Vec::from_iter(refs.targets.iter().map(|(name, id)| format!("{name} {id}")));
        let expected = [
            format!("refs/remotes/origin/fix/a {two}"),
            format!("refs/remotes/origin/trunk {one}"),
            format!("refs/tags/v1 {three}"),
        ];
        assert_eq!(targets, expected);
    }
}
