//! A run's own repository: its snapshots, the directories checked out from them, and what it
//! pushes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use zeroshot_error::{Context, Result};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Source;

use crate::command::Git;
use crate::layout::NO_SUBMODULES;
use crate::layout::{copy_index, create_repository, remove_partial_objects, set_ref};
use zeroshot_host::directories;

pub(crate) const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
pub(crate) const AUTHOR_NAME: &str = "Zeroshot";
pub(crate) const AUTHOR_EMAIL: &str = "zeroshot@localhost";
/// Turns all conversions off, so that a reviewer sees exactly the bytes that the writer left.
const ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding";
/// A local run stores files as the user's own Git would, but runs none of their filter programs.
const LOCAL_ATTRIBUTES: &str = "* -filter";

pub struct Repository {
    pub directory: PathBuf,
    /// The source, and the mirror that holds it.
    pub source: Option<(Source, PathBuf)>,
    /// For a local run, the user's `[core]` settings that say how files are stored.
    pub local_settings: Option<String>,
    /// A later commit of the source's branch, once one has been merged in.
    moved_base: Mutex<Option<ObjectId>>,
}

impl Repository {
    pub fn new(directory: PathBuf, source: Option<(Source, PathBuf)>) -> Self {
        Self {
            directory,
            source,
            local_settings: None,
            moved_base: Mutex::default(),
        }
    }

    /// Returns the commit that the work is compared with, or the empty tree if there is no source.
    pub fn base(&self) -> ObjectId {
        let first = self
            .source
            .as_ref()
            .map(|(source, _)| source.revision.clone());
        self.moved_base
            .lock()
            .clone()
            .or(first)
            .unwrap_or(ObjectId::known(EMPTY_TREE))
    }

    pub fn move_base(&self, base: Option<ObjectId>) {
        *self.moved_base.lock() = base;
    }

    pub fn create(&self) -> Result<()> {
        create_repository(&self.directory, "main", &self.object_stores()[1..])?;
        // Every file is diffed as text, or one NUL byte would hide its lines from a size limit.
        self.configure(&self.directory, "diff")?;
        self.copy_shallow_list(&self.directory)?;
        if let Some((source, _)) = &self.source {
            set_ref(&self.directory, "refs/heads/main", &source.revision)?;
        }
        Ok(())
    }

    /// Returns the run's own object store, and then the mirror's.
    pub fn object_stores(&self) -> Vec<PathBuf> {
        let mirror = self.source.as_ref().map(|(_, mirror)| mirror);
        std::iter::once(&self.directory)
            .chain(mirror)
            .map(|store| store.join("objects"))
            .collect()
    }

    /// Writes `tree` into a new directory, with a `.git` for the agent's own use: HEAD at the base,
    /// `tree` staged, no remote and no hooks. The engine's index for the directory goes to `index`.
    pub async fn check_out(&self, tree: &ObjectId, directory: &Path, index: &Path) -> Result<()> {
        directories::create_private(directory)?;
        let git = Git::new(&self.directory).work_tree(directory, index);
        git.run(&["read-tree", "--reset", "-u", tree.as_str()])
            .await?;
        self.create_dot_git(&directory.join(".git"), index)
            .context("cannot create the workspace's `.git`")
    }

    /// Resets a directory that `check_out` made to `tree`. Ignored files are kept.
    pub async fn reset(&self, tree: &ObjectId, directory: &Path, index: &Path) -> Result<()> {
        let _ = fs::remove_file(index.with_extension("lock"));
        let _ = fs::remove_file(index.with_extension(NO_SUBMODULES));
        let _ = fs::remove_file(directory.join(".git"));
        directories::remove(directory.join(".git")).await?;
        self.check_out(tree, directory, index).await?;
        Git::new(&self.directory)
            .work_tree(directory, index)
            .run(&["clean", "-ffdq"])
            .await
            .map(drop)
    }

    /// Checks out again, from the index, the files that were added or changed between two trees.
    pub async fn check_out_changes(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        directory: &Path,
        index: &Path,
    ) -> Result<()> {
        let changed = [
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--diff-filter=d",
            from.as_str(),
            to.as_str(),
        ];
        let paths = Git::new(&self.directory).run(&changed).await?;
        let git = Git::new(&self.directory)
            .work_tree(directory, index)
            .input(paths);
        git.run(&["checkout-index", "--force", "-z", "--stdin"])
            .await
            .map(drop)
    }

    /// Writes a pack of the objects that `new` has and `known` lacks. Returns the pack's id and
    /// file.
    pub async fn pack(
        &self,
        new: &[&ObjectId],
        known: &[&ObjectId],
        directory: &Path,
    ) -> Result<(ObjectId, PathBuf)> {
        write_pack(Git::new(&self.directory), new, known, directory).await
    }

    /// Returns the path at which `index_pack` expects a pack.
    pub fn pack_file(&self, pack: &ObjectId) -> PathBuf {
        self.directory
            .join(format!("objects/pack/pack-{pack}.pack"))
    }

    pub async fn index_pack(&self, pack: &ObjectId) -> Result<()> {
        let file = self.pack_file(pack);
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
        Git::new(&self.directory)
            .run(&["index-pack", &file.display().to_string()])
            .await
            .map(drop)
    }

    fn create_dot_git(&self, git: &Path, index: &Path) -> std::io::Result<()> {
        let source = self.source.as_ref().map(|(source, _)| source);
        let branch = source.map_or("main", |source| source.branch.as_str());
        create_repository(git, branch, &self.object_stores())?;
        self.copy_shallow_list(git)?;
        if self.base().as_str() != EMPTY_TREE {
            set_ref(git, &format!("refs/heads/{branch}"), &self.base())?;
        }
        // No `.gitattributes` can keep a change out of the reviewer's diff.
        self.configure(git, "!diff")?;
        copy_index(index, &git.join("index"))
    }

    fn configure(&self, git: &Path, diff: &str) -> std::io::Result<()> {
        let (attributes, settings) = self
            .local_settings
            .as_ref()
            .map_or((ATTRIBUTES, ""), |settings| (LOCAL_ATTRIBUTES, settings));
        let config = format!(
            "[core]\nrepositoryformatversion = 0\n{settings}\
             [user]\nname = {AUTHOR_NAME}\nemail = {AUTHOR_EMAIL}\n"
        );
        fs::write(git.join("config"), config)?;
        fs::write(
            git.join("info/attributes"),
            format!("{attributes} {diff}\n"),
        )
    }

    /// Copies the list of commits at which a user's shallow clone ends, if there is one.
    fn copy_shallow_list(&self, to: &Path) -> std::io::Result<()> {
        let list = self
            .source
            .as_ref()
            .map(|(_, mirror)| mirror.join("shallow"))
            .filter(|list| list.exists());
        list.map_or(Ok(()), |list| fs::copy(list, to.join("shallow")).map(drop))
    }

    /// Gives a snapshot a ref under `refs/checkpoints/`.
    pub fn set_checkpoint_ref(&self, name: &str, tree: &ObjectId) -> Result<()> {
        Ok(set_ref(
            &self.directory,
            &format!("refs/checkpoints/{name}"),
            tree,
        )?)
    }

    /// Removes the partial objects and packs that a failed command has left.
    pub fn remove_partial_objects(&self) {
        remove_partial_objects(&self.directory);
    }

    pub async fn tree_of(&self, commit: &ObjectId) -> Result<ObjectId> {
        Git::new(&self.directory)
            .object_id(&["rev-parse", &format!("{commit}^{{tree}}")])
            .await
    }
}

pub(crate) async fn write_pack(
    git: Git,
    new: &[&ObjectId],
    known: &[&ObjectId],
    directory: &Path,
) -> Result<(ObjectId, PathBuf)> {
    let revisions: String = new
        .iter()
        .map(|new| format!("{new}\n"))
        .chain(known.iter().map(|known| format!("^{known}\n")))
        .collect();
    let base = directory.join("new").display().to_string();
    let pack = [
        "pack-objects",
        "--quiet",
        "--revs",
        "--window=0",
        "--",
        &base,
    ];
    // The pack need not be synced, because the database keeps a durable copy.
    let id = git
        .setting("core.fsync=none")
        .input(revisions.into_bytes())
        .object_id(&pack)
        .await?;
    Ok((id.clone(), format!("{base}-{id}.pack").into()))
}
