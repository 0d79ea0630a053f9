//! A run's own repository: its snapshots, the folders checked out from them, and what it pushes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Source;

use super::command::{Git, copy_index, create_repository, set_ref};
use super::submodules::NO_SUBMODULES;
use zeroshot_host::folders;

pub(super) const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
pub(super) const AUTHOR: (&str, &str) = ("Zeroshot", "zeroshot@localhost");
/// A tree holds the very bytes that the writer left and the reviewer sees.
const ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding";
/// In a user's folder, it holds what their own Git would commit, but no program of theirs is run.
const USERS_ATTRIBUTES: &str = "* -filter";

pub struct Repository {
    pub folder: PathBuf,
    /// The source, and the mirror that holds it.
    pub source: Option<(Source, PathBuf)>,
    /// For a user's folder: the lines of their `[core]` that say how files are stored.
    pub users_settings: Option<String>,
    /// A later commit of the source's branch, once one has been merged in.
    moved_base: Mutex<Option<ObjectId>>,
}

impl Repository {
    pub fn new(folder: PathBuf, source: Option<(Source, PathBuf)>) -> Self {
        Self {
            folder,
            source,
            users_settings: None,
            moved_base: Mutex::default(),
        }
    }

    /// The commit that the work is a change of, or with no source the empty tree.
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

    pub fn create(&self) -> anyhow::Result<()> {
        let stores = self.object_stores();
        let borrowed: Vec<_> = stores[1..].iter().map(PathBuf::as_path).collect();
        create_repository(&self.folder, "main", &borrowed)?;
        // Every file has lines, or one NUL byte would hide them all from a limit.
        self.configure(&self.folder, "diff")?;
        self.copy_shallow_list(&self.folder)?;
        if let Some((source, _)) = &self.source {
            set_ref(&self.folder, "refs/heads/main", &source.revision)?;
        }
        Ok(())
    }

    /// The run's own objects, then the mirror's.
    pub fn object_stores(&self) -> Vec<PathBuf> {
        let mirror = self.source.as_ref().map(|(_, mirror)| mirror);
        std::iter::once(&self.folder)
            .chain(mirror)
            .map(|store| store.join("objects"))
            .collect()
    }

    /// Writes `tree` into a new folder, with a `.git` for the agent's own use: HEAD at the base,
    /// `tree` staged, no remote and no hooks. The engine's index for the folder goes to `index`.
    pub async fn check_out(
        &self,
        tree: &ObjectId,
        folder: &Path,
        index: &Path,
    ) -> anyhow::Result<()> {
        folders::create_private(folder)?;
        let git = Git::new(&self.folder).work_tree(folder, index);
        git.run(&["read-tree", "--reset", "-u", tree.as_str()])
            .await?;
        self.furnish(&folder.join(".git"), index)
            .context("cannot create the workspace's `.git`")
    }

    /// Puts a folder that `check_out` made back to `tree`. Ignored files stay.
    pub async fn reset(&self, tree: &ObjectId, folder: &Path, index: &Path) -> anyhow::Result<()> {
        let _ = fs::remove_file(index.with_extension("lock"));
        let _ = fs::remove_file(index.with_extension(NO_SUBMODULES));
        let _ = fs::remove_file(folder.join(".git"));
        folders::remove(folder.join(".git")).await?;
        self.check_out(tree, folder, index).await?;
        Git::new(&self.folder)
            .work_tree(folder, index)
            .run(&["clean", "-ffdq"])
            .await
            .map(drop)
    }

    /// Writes again, from the index, the files that were added or changed between two trees.
    pub async fn rewrite(
        &self,
        [from, to]: [&ObjectId; 2],
        folder: &Path,
        index: &Path,
    ) -> anyhow::Result<()> {
        let changed = [
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--diff-filter=d",
            from.as_str(),
            to.as_str(),
        ];
        let paths = Git::new(&self.folder).run(&changed).await?;
        let git = Git::new(&self.folder).work_tree(folder, index).input(paths);
        git.run(&["checkout-index", "--force", "-z", "--stdin"])
            .await
            .map(drop)
    }

    /// Packs the objects of `new` that `known` do not have, into `folder`. Returns its id and file.
    pub async fn pack(
        &self,
        new: &[&ObjectId],
        known: &[&ObjectId],
        folder: &Path,
    ) -> anyhow::Result<(ObjectId, PathBuf)> {
        write_pack(Git::new(&self.folder), new, known, folder).await
    }

    /// Where a stored pack must be put for `index_pack`.
    pub fn pack_file(&self, pack: &ObjectId) -> PathBuf {
        self.folder.join(format!("objects/pack/pack-{pack}.pack"))
    }

    pub async fn index_pack(&self, pack: &ObjectId) -> anyhow::Result<()> {
        let file = self.pack_file(pack);
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
        Git::new(&self.folder)
            .run(&["index-pack", &file.display().to_string()])
            .await
            .map(drop)
    }

    fn furnish(&self, git: &Path, index: &Path) -> std::io::Result<()> {
        let source = self.source.as_ref().map(|(source, _)| source);
        let branch = source.map_or("main", |source| source.branch.as_str());
        let stores = self.object_stores();
        create_repository(
            git,
            branch,
            &stores.iter().map(PathBuf::as_path).collect::<Vec<_>>(),
        )?;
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
            .users_settings
            .as_ref()
            .map_or((ATTRIBUTES, ""), |settings| (USERS_ATTRIBUTES, settings));
        let (name, email) = AUTHOR;
        fs::write(
            git.join("config"),
            format!(
                "[core]\nrepositoryformatversion = 0\n{settings}[user]\nname = {name}\nemail = {email}\n"
            ),
        )?;
        fs::write(
            git.join("info/attributes"),
            format!("{attributes} {diff}\n"),
        )
    }

    /// A user's clone may lack the start of its history.
    fn copy_shallow_list(&self, to: &Path) -> std::io::Result<()> {
        let list = self
            .source
            .as_ref()
            .map(|(_, mirror)| mirror.join("shallow"))
            .filter(|list| list.exists());
        list.map_or(Ok(()), |list| fs::copy(list, to.join("shallow")).map(drop))
    }

    /// Keeps a snapshot findable, under `refs/checkpoints/`.
    pub fn keep(&self, name: &str, tree: &ObjectId) -> anyhow::Result<()> {
        Ok(set_ref(
            &self.folder,
            &format!("refs/checkpoints/{name}"),
            tree,
        )?)
    }

    pub async fn tree_of(&self, commit: &ObjectId) -> anyhow::Result<ObjectId> {
        Git::new(&self.folder)
            .object_id(&["rev-parse", &format!("{commit}^{{tree}}")])
            .await
    }
}

pub(super) async fn write_pack(
    git: Git,
    new: &[&ObjectId],
    known: &[&ObjectId],
    folder: &Path,
) -> anyhow::Result<(ObjectId, PathBuf)> {
    let revisions: String = new
        .iter()
        .map(|new| format!("{new}\n"))
        .chain(known.iter().map(|known| format!("^{known}\n")))
        .collect();
    let base = folder.join("new").display().to_string();
    let pack = [
        "pack-objects",
        "--quiet",
        "--revs",
        "--window=0",
        "--",
        &base,
    ];
    // The vault makes it durable.
    let id = git
        .setting("core.fsync=none")
        .input(revisions.into_bytes())
        .object_id(&pack)
        .await?;
    Ok((id.clone(), format!("{base}-{id}.pack").into()))
}
