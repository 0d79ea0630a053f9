use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::ids::ObjectId;

use super::{Change, Repository, SnapshotRequest, Status};
use crate::copies::{Copies, Original};
use crate::redact::Sieve;

pub struct Scene {
    folder: TempDir,
    pub repository: Repository,
    deliver_ignored: Vec<Pattern>,
}

impl Scene {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let repository = Repository::new(folder.path().join("git"), None);
        let scene = Self { repository, folder, deliver_ignored: Vec::new() };
        scene.repository.create().unwrap();
        let empty = scene.repository.base();
        scene
            .repository
            .check_out(&empty, &scene.path("work"), &scene.path("index"))
            .await
            .unwrap();
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        let output = shell.args(["-ec", script]).current_dir(self.path("work")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    pub async fn snapshot(&self) -> ObjectId {
        let request = SnapshotRequest {
            folder: &self.path("work"),
            index: &self.path("index"),
            earlier: &self.repository.base(),
            sieve: &Sieve::new(Vec::new()).unwrap(),
            deliver_ignored: &self.deliver_ignored,
        };
        self.repository.snapshot(&request).await.unwrap().tree
    }

    /// Makes what the script leaves the run's base.
    pub async fn start_from(&mut self, script: &str) {
        self.shell(script);
        let (tree, mirror) = (self.snapshot().await, self.path("git"));
        let source = serde_json::json!({"repository": "a/b", "branch": "main", "revision": tree});
        self.repository.source = Some((serde_json::from_value(source).unwrap(), mirror));
    }

    /// Makes `../copies/it/files`, and returns what was left out.
    async fn copy(&self, copies: &Copies) -> Vec<PathBuf> {
        let (tree, work, index) = (self.snapshot().await, self.path("work"), self.path("index"));
        copies.retire("it");
        copies
            .make(
                "it",
                (&self.repository, &tree),
                Some(Original::new(&work, &index)),
                &Default::default(),
            )
            .await
            .unwrap()
    }

    /// Runs the script in the workspace, and lists the snapshot that follows.
    async fn after(&self, script: &str) -> String {
        self.shell(script);
        let tree = self.snapshot().await;
        self.shell(&format!(
            "git --git-dir ../git ls-tree -r {tree} | sed 's/ .*\t/ /' | paste -sd ,"
        ))
    }
}

#[tokio::test]
async fn a_snapshot_follows_every_kind_of_change() {
    let scene = Scene::new().await;
    for (script, files) in [
        ("mkdir d; echo 1 > a; echo 1 > d/f", "100644 a,100644 d/f"),
        ("chmod +x a; echo log > .gitignore; touch log", "100644 .gitignore,100755 a,100644 d/f"),
        ("rm -r a d log .gitignore; mkdir a; touch a/f d", "100644 a/f,100644 d"),
        ("rm -r a d; ln -s /etc a; mkfifo d", "120000 a"),
        ("rm a; touch -- '-x y' \"$(printf 'n\\377')\"", r#"100644 -x y,100644 "n\377""#),
    ] {
        assert_eq!(scene.after(script).await, files, "{script}");
    }
}

#[tokio::test]
async fn an_edit_of_the_same_size_in_the_same_instant_is_seen() {
    let scene = Scene::new().await;
    let mut trees = std::collections::HashSet::new();
    for digit in 0..5 {
        fs::write(scene.path("work/a"), digit.to_string()).unwrap();
        assert!(trees.insert(scene.snapshot().await));
    }
}

#[tokio::test]
async fn a_nested_repository_is_ordinary_files_and_nothing_planted_runs() {
    let scene = Scene::new().await;
    let plant =
        "git config filter.x.clean \"touch $MARK; cat\"; git config core.fsmonitor \"touch $MARK\"
        echo '* filter=x' > .gitattributes";
    let script = format!(
        "MARK=$PWD/../ran; {plant}; git init -q one; cd one; git init -q two; touch two/f
         git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m x; {plant}"
    );
    let files = "100644 .gitattributes,100644 one/.gitattributes,100644 one/two/f";
    assert_eq!(scene.after(&script).await, files);
    assert_eq!(scene.after("echo more >> one/two/f").await, files);
    assert!(!scene.path("ran").exists());
}

#[tokio::test]
async fn a_copy_has_the_very_bytes_and_the_ignored_files_and_follows_no_link() {
    let scene = Scene::new().await;
    scene.shell(
        "echo '* text=auto eol=lf ident' > .gitattributes; printf '$Id$\\r\\n' > dos
         printf 'deps/\\n*.o\\n' > .gitignore; mkdir -p deps/empty out ../outside; echo secret > ../outside/f
         echo lib > deps/lib; chmod 755 deps/lib; touch -d 2001-02-03 deps/lib out/a.o
         ln -s ../../outside deps/link; ln -s $PWD/dos deps/own; mkfifo deps/pipe",
    );
    scene.copy(&Copies::new(scene.path("copies"), None)).await;
    assert_eq!(fs::read(scene.path("copies/it/files/dos")).unwrap(), b"$Id$\r\n");
    let listing =
        "cd ../copies/it/files; find deps out -mindepth 1 -printf '%p %y\\n' | sort | paste -sd ,";
    assert_eq!(scene.shell(listing), "deps/empty d,deps/lib f,deps/link l,deps/own l,out/a.o f");
    assert_eq!(scene.shell("readlink ../copies/it/files/deps/own"), "../dos");
    assert_eq!(scene.shell("cat ../copies/it/files/deps/link/f"), "secret");
    assert_eq!(scene.shell("find ../copies/it/files/deps/lib -printf '%m %TY'"), "755 2001");
}

#[tokio::test]
async fn a_later_copy_keeps_what_is_unchanged_and_no_edit_of_either_side_hides() {
    let (scene, all) = (
        Scene::new().await,
        "find deps top.o -printf '%p %y %m %l\\n' -type f -exec cat {} ';' | sort",
    );
    let copies = Copies::new(scene.path("copies"), None);
    scene.shell(
        "printf 'deps/\\n*.o\\n' > .gitignore; mkdir -p deps/a/b deps/c; ln -s a deps/link
         for file in top.o deps/same deps/a/b/one deps/a/two deps/c/three; do echo $file > $file; done",
    );
    scene.copy(&copies).await;
    let in_copy = |script: &str| scene.shell(&format!("cd ../copies/it/files; {script}"));
    let unchanged = || in_copy("stat -c '%i %w' deps/same top.o");
    let first = unchanged();
    let quietly = "cp -p deps/a/two ../t; echo deps/a/TWO > deps/a/two; touch -r ../t deps/a/two";
    for (writer, reviewer) in [
        (":", ":"),
        (":", quietly),
        (quietly, ":"),
        (":", "rm -r deps/a/b; touch deps/a/b deps/new; chmod 0 deps/c; ln -sfn /etc deps/link"),
        (
            "rm -r deps/c; echo now > deps/c; mkdir deps/d; chmod +x deps/a/two",
            "mv deps/a deps/z; ln -s z deps/a",
        ),
    ] {
        scene.shell(writer);
        in_copy(reviewer);
        scene.copy(&copies).await;
        assert_eq!(in_copy(all), scene.shell(all), "{writer}; {reviewer}");
        assert_eq!(unchanged(), first, "{writer}; {reviewer}");
    }
}

#[tokio::test]
async fn ignored_files_past_the_limit_are_left_out_unless_they_cost_nothing() {
    let scene = Scene::new().await;
    scene.shell("echo '/*/' > .gitignore; mkdir big small; truncate -s 11G big/f; touch small/f");
    let has_reflinks =
        scene.shell("cp --reflink=always .gitignore ../probe && echo yes || echo no") == "yes";
    let left_out = scene.copy(&Copies::new(scene.path("copies"), None)).await;
    assert_eq!(left_out, Vec::from_iter((!has_reflinks).then(|| PathBuf::from("big"))));
    assert_eq!(scene.path("copies/it/files/big/f").exists(), has_reflinks);
    assert!(scene.path("copies/it/files/small/f").exists());
}

#[tokio::test]
async fn changes_and_texts_are_read_from_trees() {
    let mut scene = Scene::new().await;
    scene
        .start_from(
            "seq 20 > 'old name'; echo 1 > a; echo gone > b; ln -s a link; ln -s /etc/hosts out",
        )
        .await;
    scene.shell("mv 'old name' new; echo 2 > a; rm b; echo '* -diff' > .gitattributes");
    let tree = scene.snapshot().await;
    let change = |status, path: &str, from: Option<&str>| Change {
        status,
        path: path.into(),
        from: from.map(Into::into),
    };
    assert_eq!(
        scene.repository.changes(&tree).await.unwrap(),
        [
            change(Status::Added, ".gitattributes", None),
            change(Status::Modified, "a", None),
            change(Status::Deleted, "b", None),
            change(Status::Renamed, "new", Some("old name")),
        ]
    );
    assert_eq!(scene.repository.changed_lines(&tree).await.unwrap(), 4);
    let texts =
        scene.repository.read(&tree, &["no such 3", "out", "x\ny", "link", "a"]).await.unwrap();
    assert_eq!(texts, ["", "", "", "2\n", "2\n"]);
}

#[tokio::test]
async fn only_the_plan_can_add_an_ignored_file() {
    let mut scene = Scene::new().await;
    assert_eq!(scene.after("mkdir dist; touch dist/early").await, "100644 dist/early");
    let script = "echo dist > .gitignore; touch dist/forced dist/api.rs; git add -f dist/forced";
    assert_eq!(scene.after(script).await, "100644 .gitignore");
    scene.deliver_ignored = vec![Pattern::known("./dist/*.rs"), Pattern::known("!b.rs")];
    for script in ["touch dist/b.rs", "echo junk > .git/index"] {
        assert_eq!(scene.after(script).await, "100644 .gitignore,100644 dist/api.rs");
    }
    assert_eq!(scene.after("rm dist/api.rs").await, "100644 .gitignore");
}

#[tokio::test]
async fn a_tracked_file_stays_tracked_although_it_is_ignored() {
    let mut scene = Scene::new().await;
    scene.start_from("touch kept.log").await;
    let both = "100644 .gitignore,100644 kept.log";
    assert_eq!(scene.after("echo '*.log' > .gitignore; touch new.log").await, both);
    scene.repository.note_tracked_ignored(&scene.path("work"), &scene.path("index")).await.unwrap();
    assert_eq!(scene.after("git rm -q --cached --ignore-unmatch kept.log").await, both);
    assert_eq!(scene.after("rm kept.log").await, "100644 .gitignore");
    assert_eq!(scene.after("echo again > kept.log").await, both);
}

#[tokio::test]
async fn a_snapshot_that_fails_leaves_no_object_and_the_next_one_is_whole() {
    let scene = Scene::new().await;
    scene.shell("echo s3cret-value-4711 > settings");
    let request = SnapshotRequest {
        folder: &scene.path("work"),
        index: &scene.path("index"),
        earlier: &"1".repeat(40).parse().unwrap(),
        sieve: &Sieve::new(Vec::new()).unwrap(),
        deliver_ignored: &[],
    };
    assert!(scene.repository.snapshot(&request).await.is_err());
    assert_eq!(scene.shell("find .. -path '*/objects/*' -type f ! -name alternates"), "");
    assert_eq!(scene.after(":").await, "100644 settings");
}

#[tokio::test]
async fn a_submodule_can_be_left_moved_removed_or_replaced() {
    let scene = Scene::new().await;
    let tree = scene.shell(&format!(
        "export GIT_DIR=../git; file=$(git hash-object -w /dev/null); cd ..; rm -r work index*; mkdir work; cd work
         (printf '100644 blob %s\\t.gitmodules\\n' $file; printf '160000 commit {}\\t%s\\n' a b c d) | git mktree",
        "1".repeat(40)
    ));
    scene
        .repository
        .check_out(&tree.parse().unwrap(), &scene.path("work"), &scene.path("index"))
        .await
        .unwrap();
    assert_eq!(scene.snapshot().await.as_str(), tree);
    let script = "MARK=$PWD/../ran; rmdir b; touch c/file; cd d; git init -q; touch file; git add .
        git -c user.name=t -c user.email=t@example.invalid commit -qm x
        git config core.fsmonitor \"touch $MARK\"; echo dirty > file";
    assert_eq!(scene.after(script).await, "100644 .gitmodules,160000 a,100644 c/file,160000 d");
    let moved =
        scene.shell(&format!("git --git-dir ../git rev-parse {}:d", scene.snapshot().await));
    assert_eq!(moved, scene.shell("git -C d rev-parse HEAD"));
    assert!(!scene.path("ran").exists());
}

#[tokio::test]
async fn packs_rebuild_a_workspace_elsewhere_and_a_reset_undoes_all_but_ignored_files() {
    let (here, there) = (Scene::new().await, Scene::new().await);
    let mut earlier = here.snapshot().await;
    for script in ["echo deps > .gitignore; mkdir src; echo 1 > src/a", "echo 2 > b"] {
        here.shell(script);
        let tree = here.snapshot().await;
        let (pack, file) =
            here.repository.pack(&[&tree], &[&earlier], &here.path("")).await.unwrap();
        fs::rename(file, there.repository.pack_file(&pack)).unwrap();
        there.repository.index_pack(&pack).await.unwrap();
        earlier = tree;
    }
    there.shell("echo spoilt > b; touch deps extra .git/index.lock; git init -q nested");
    there.repository.reset(&earlier, &there.path("work"), &there.path("index")).await.unwrap();
    assert_eq!(there.shell("git add .; cat src/a b; LC_ALL=C ls"), "1\n2\nb\ndeps\nsrc");
}
