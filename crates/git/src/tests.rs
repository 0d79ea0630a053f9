use std::fs;

use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::review::{Change, Status};
use zeroshot_protocol::time::Timestamp;
use zeroshot_redact::SecretScanner;

use crate::lfs::Direction;
use crate::testing::TestRepository;
use crate::{Comparison, FileSettings, Refs, SnapshotRequest, TreeChange, compare_changes};
use zeroshot_protocol::constraints::Pattern;

#[tokio::test]
async fn a_snapshot_follows_every_kind_of_change() {
    let test = TestRepository::new().await;
    for (script, files) in [
        ("mkdir d; echo 1 > a; echo 1 > d/f", "100644 a,100644 d/f"),
        (
            "chmod +x a; echo log > .gitignore; touch log",
            "100644 .gitignore,100755 a,100644 d/f",
        ),
        (
            "rm -r a d log .gitignore; mkdir a; touch a/f d",
            "100644 a/f,100644 d",
        ),
        ("rm -r a d; ln -s /etc a; mkfifo d", "120000 a"),
        (
            "rm a; touch -- '-x y' \"$(printf 'n\\377')\"",
            r#"100644 -x y,100644 "n\377""#,
        ),
    ] {
        assert_eq!(test.after(script).await, files, "{script}");
    }
}

#[tokio::test]
async fn an_edit_of_the_same_size_in_the_same_instant_is_seen() {
    let test = TestRepository::new().await;
    let mut trees = std::collections::HashSet::new();
    for digit in 0..5 {
        fs::write(test.path("work/a"), digit.to_string()).unwrap();
        assert!(trees.insert(test.snapshot().await));
    }
}

#[tokio::test]
async fn a_nested_repository_is_ordinary_files_and_nothing_planted_runs() {
    let test = TestRepository::new().await;
    let plant =
        "git config filter.x.clean \"touch $MARK; cat\"; git config core.fsmonitor \"touch $MARK\"
        echo '* filter=x' > .gitattributes";
    let script = format!(
        "MARK=$PWD/../ran; {plant}; git init -q one; cd one; git init -q two; touch two/f
         git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m x; {plant}"
    );
    let files = "100644 .gitattributes,100644 one/.gitattributes,100644 one/two/f";
    assert_eq!(test.after(&script).await, files);
    assert_eq!(test.after("echo more >> one/two/f").await, files);
    assert!(!test.path("ran").exists());
}

#[tokio::test]
async fn changes_and_texts_are_read_from_trees() {
    let mut test = TestRepository::new().await;
    test.start_from(
        "seq 20 > 'old name'; echo 1 > a; echo gone > b; ln -s a link; ln -s /etc/hosts out",
    )
    .await;
    test.shell("mv 'old name' new; echo 2 > a; rm b; echo '* -diff' > .gitattributes");
    let tree = test.snapshot().await;
    let change = |status, path: &str, from: Option<&str>| Change {
        status,
        path: path.into(),
        from: from.map(Into::into),
    };
    assert_eq!(
        test.repository.changes(&tree).await.unwrap(),
        [
            change(Status::Added, ".gitattributes", None),
            change(Status::Modified, "a", None),
            change(Status::Deleted, "b", None),
            change(Status::Renamed, "new", Some("old name")),
        ]
    );
    assert_eq!(test.repository.changed_lines(&tree).await.unwrap(), 4);
    let texts = test
        .repository
        .read(&tree, &["no such 3", "out", "x\ny", "link", "a"])
        .await
        .unwrap();
    assert_eq!(texts, ["", "", "", "2\n", "2\n"]);
}

#[tokio::test]
async fn only_the_plan_can_add_an_ignored_file() {
    let mut test = TestRepository::new().await;
    assert_eq!(
        test.after("mkdir dist; touch dist/early").await,
        "100644 dist/early"
    );
    let script = "echo dist > .gitignore; touch dist/forced dist/api.rs; git add -f dist/forced";
    assert_eq!(test.after(script).await, "100644 .gitignore");
    test.deliver_ignored = vec![Pattern::known("./dist/*.rs"), Pattern::known("!b.rs")];
    for script in ["touch dist/b.rs", "echo junk > .git/index"] {
        assert_eq!(
            test.after(script).await,
            "100644 .gitignore,100644 dist/api.rs"
        );
    }
    assert_eq!(test.after("rm dist/api.rs").await, "100644 .gitignore");
}

#[tokio::test]
async fn a_tracked_file_stays_tracked_although_it_is_ignored() {
    let mut test = TestRepository::new().await;
    test.start_from("touch kept.log").await;
    let both = "100644 .gitignore,100644 kept.log";
    assert_eq!(
        test.after("echo '*.log' > .gitignore; touch new.log").await,
        both
    );
    test.repository
        .record_checkout(&test.path("work"), &test.path("index"))
        .await
        .unwrap();
    assert_eq!(
        test.after("git rm -q --cached --ignore-unmatch kept.log")
            .await,
        both
    );
    assert_eq!(test.after("rm kept.log").await, "100644 .gitignore");
    assert_eq!(test.after("echo again > kept.log").await, both);
}

#[tokio::test]
async fn a_snapshot_that_fails_leaves_no_object_and_the_next_one_is_whole() {
    let test = TestRepository::new().await;
    test.shell("echo s3cret-value-4711 > settings");
    let request = SnapshotRequest {
        directory: &test.path("work"),
        index: &test.path("index"),
        earlier: &"1".repeat(40).parse().unwrap(),
        scanner: &SecretScanner::new(Vec::new()).unwrap(),
        deliver_ignored: &[],
    };
    assert!(test.repository.snapshot(&request).await.is_err());
    assert_eq!(
        test.shell("find .. -path '*/objects/*' -type f ! -name alternates"),
        ""
    );
    assert_eq!(test.after(":").await, "100644 settings");
}

#[tokio::test]
async fn a_submodule_can_be_left_moved_removed_or_replaced() {
    let test = TestRepository::new().await;
    let tree = test.shell(&format!(
        "export GIT_DIR=../git; file=$(git hash-object -w /dev/null); cd ..; rm -r work index*; mkdir work; cd work
         (printf '100644 blob %s\\t.gitmodules\\n' $file; printf '160000 commit {}\\t%s\\n' a b c d) | git mktree",
        "1".repeat(40)
    ));
    test.repository
        .check_out(
            &tree.parse().unwrap(),
            &test.path("work"),
            &test.path("index"),
        )
        .await
        .unwrap();
    assert_eq!(test.snapshot().await.as_str(), tree);
    let script = "MARK=$PWD/../ran; rmdir b; touch c/file; cd d; git init -q; touch file; git add .
        git -c user.name=t -c user.email=t@example.invalid commit -qm x
        git config core.fsmonitor \"touch $MARK\"; echo dirty > file";
    assert_eq!(
        test.after(script).await,
        "100644 .gitmodules,160000 a,100644 c/file,160000 d"
    );
    let moved = test.shell(&format!(
        "git --git-dir ../git rev-parse {}:d",
        test.snapshot().await
    ));
    assert_eq!(moved, test.shell("git -C d rev-parse HEAD"));
    assert!(!test.path("ran").exists());
}

#[tokio::test]
async fn packs_rebuild_a_workspace_elsewhere_and_a_reset_undoes_all_but_ignored_files() {
    let here = TestRepository::new().await;
    let there = TestRepository::new().await;
    let mut earlier = here.snapshot().await;
    for script in [
        "echo deps > .gitignore; mkdir src; echo 1 > src/a",
        "echo 2 > b",
    ] {
        here.shell(script);
        let tree = here.snapshot().await;
        let (pack, file) = here
            .repository
            .pack(&[&tree], &[&earlier], &here.path(""))
            .await
            .unwrap();
        fs::rename(file, there.repository.pack_file(&pack)).unwrap();
        there.repository.index_pack(&pack).await.unwrap();
        earlier = tree;
    }
    there.shell("echo spoilt > b; touch deps extra .git/index.lock; git init -q nested");
    there
        .repository
        .reset(&earlier, &there.path("work"), &there.path("index"))
        .await
        .unwrap();
    assert_eq!(
        there.shell("git add .; cat src/a b; LC_ALL=C ls"),
        "1\n2\nb\ndeps\nsrc"
    );
}

#[tokio::test]
async fn a_merge_follows_the_merge_attributes() {
    let test = TestRepository::new().await;
    let repository = &test.repository;
    let mut commits = Vec::new();
    for script in [
        "mkdir docs; echo 'log merge=union' > docs/.gitattributes; echo 1 | tee docs/log > code",
        "printf '1\\nours\\n' | tee docs/log > code",
        "printf '1\\ntheirs\\n' | tee docs/log > code",
    ] {
        test.shell(script);
        let tree = test.snapshot().await;
        let parents = Vec::from_iter(commits.first().cloned());
        let commit = repository.write_commit(&tree, &parents, "", Timestamp(0));
        commits.push(commit.await.unwrap());
    }
    let merge = repository.merge(&commits[1], &commits[2]).await.unwrap();
    assert_eq!(
        merge.conflicts,
        ["CONFLICT (content): Merge conflict in code"]
    );
    let log = repository.read(&merge.tree, &["docs/log"]).await.unwrap();
    assert_eq!(log, ["1\nours\ntheirs\n"]);
}

#[tokio::test]
async fn files_that_cannot_be_merged_by_lines_are_named_until_the_work_takes_the_other_version() {
    let test = TestRepository::new().await;
    let repository = &test.repository;
    let commit = async |script: &str, parents: &[ObjectId], message: &str| {
        test.shell(script);
        let tree = test.snapshot().await;
        let commit = repository.write_commit(&tree, parents, message, Timestamp(0));
        commit.await.unwrap()
    };
    let write = |side: &str| format!("echo {side} | tee text > table; printf '\\0{side}' > né.png");
    let attributes = "echo 'table merge=binary' > .gitattributes";
    let start = [commit(&format!("{attributes}; {}", write("start")), &[], "").await];
    let ours = commit(&write("ours"), &start, "own").await;
    let theirs = [commit(&write("theirs"), &start, "").await];
    let merge = repository.merge(&ours, &theirs[0]).await.unwrap();
    assert_eq!(merge.unmarked, ["né.png", "table"]);

    let resolved = commit("echo ours | tee text > table", &theirs, "own").await;
    repository.move_base(Some(start[0].clone()));
    let replaced = repository.replaced_on_branch(&resolved, "own").await;
    let replaced = replaced.unwrap().unwrap();
    assert_eq!(replaced.commit, theirs[0]);
    assert_eq!(replaced.paths, ["table"]);
}

/// Gives the repository the user's `info/attributes` and `core.attributesFile`, as a local run does.
fn set_user_attributes(test: &mut TestRepository, own: &str, global: &str) {
    let file = test.path("global-attributes");
    fs::write(&file, global).unwrap();
    test.repository.user_settings = Some(FileSettings {
        core: format!("attributesFile = {}\n", file.display()),
        attributes: own.into(),
    });
    test.repository.borrow(&[], &Refs::default(), None).unwrap();
}

#[tokio::test]
async fn a_filter_is_found_in_the_users_own_attribute_files() {
    let mut test = TestRepository::new().await;
    test.shell("touch a.ipynb b.bin c");
    let tree = test.snapshot().await;
    let strip = "*.ipynb filter=nbstripout";
    let lfs = "*.bin filter=lfs";
    for (own, global) in [(strip, lfs), (lfs, strip)] {
        set_user_attributes(&mut test, own, global);
        let files = test.repository.files_needing_filter(&tree, None).await;
        assert!(files.unwrap().contains(&"a.ipynb".into()));
        assert!(test.repository.uses_lfs(&tree).await.unwrap());
    }
}

#[tokio::test]
async fn lfs_is_used_only_if_a_file_has_its_filter() {
    let test = TestRepository::new().await;
    for (attributes, expected) in [
        ("# *.bin filter=lfs", false),
        ("*.psd filter=lfs", false),
        ("*.bin filter=lfs", true),
    ] {
        test.shell(&format!(
            "touch a.bin; echo '{attributes}' > .gitattributes"
        ));
        let uses_lfs = test.repository.uses_lfs(&test.snapshot().await).await;
        assert_eq!(uses_lfs.unwrap(), expected, "{attributes}");
    }
}

#[tokio::test]
async fn lfs_uploads_go_to_the_push_url() {
    let test = TestRepository::new().await;
    let config = "[lfs]\npushurl = up\nurl = down\n[remote \"origin\"]\nlfsurl = other\n";
    fs::write(test.path("work/.lfsconfig"), config).unwrap();
    let tree = test.snapshot().await;
    for (direction, url) in [(Direction::Download, "down"), (Direction::Upload, "up")] {
        let settings = test.repository.lfs_settings(&tree, direction).await;
        assert_eq!(settings.unwrap().url.as_deref(), Some(url));
    }
}

/// Checks the base out afresh, runs `script`, and returns the paths that the snapshot changes.
async fn changed_after_checkout(test: &TestRepository, script: &str) -> String {
    let repository = &test.repository;
    let base = repository.base();
    let work = test.path("work");
    let index = test.path("index");
    test.shell("rm -r ./* ../index");
    repository.reset(&base, &work, &index).await.unwrap();
    repository.record_checkout(&work, &index).await.unwrap();
    // An old time makes Git read every file again.
    test.shell(&format!(
        "{script}; find * -exec touch -t 200001010000 {{}} +"
    ));
    let changes = repository.changes(&test.snapshot().await).await.unwrap();
    Vec::from_iter(changes.into_iter().map(|change| change.path)).join(" ")
}

#[tokio::test]
async fn a_file_that_only_a_conversion_changes_stays_as_it_was_committed() {
    let mut test = TestRepository::new().await;
    test.shell(
        r"mkdir d; printf 'a\r\nb\n' > d/mixed; printf 'a\r\n' > crlf; echo '$Id: old $' > id
          touch -t 200101010000 d/mixed crlf id",
    );
    test.snapshot().await;
    let attributes = "mixed text eol=crlf\ncrlf text\nid ident\n";
    test.start_from(&format!("printf '{attributes}' > .gitattributes"))
        .await;
    for (script, changed) in [
        (":", ""),
        ("echo c >> d/mixed", "d/mixed"),
        ("echo '*.png binary' >> .gitattributes", ".gitattributes"),
        (
            "echo 'crlf eol=lf' >> .gitattributes",
            ".gitattributes crlf",
        ),
    ] {
        assert_eq!(
            changed_after_checkout(&test, script).await,
            changed,
            "{script}"
        );
    }
}

#[tokio::test]
async fn the_users_own_attributes_change_no_untouched_file() {
    let mut test = TestRepository::new().await;
    test.start_from(r"printf 'a\r\nb\n' > mixed").await;
    set_user_attributes(&mut test, "", "* text eol=crlf");
    assert_eq!(changed_after_checkout(&test, "touch new").await, "new");
}

#[tokio::test]
async fn a_change_is_not_called_different_for_lack_of_the_approved_tree() {
    let test = TestRepository::new().await;
    let repository = &test.repository;
    // The later base has made one of the two approved edits itself.
    let mut bases = Vec::new();
    for script in ["echo old | tee a > b", "echo new > a; touch later"] {
        test.shell(script);
        let tree = test.snapshot().await;
        let commit = repository
            .write_commit(&tree, &bases, "", Timestamp(0))
            .await;
        bases.push(commit.unwrap());
    }
    test.shell("echo new > b");
    let squash = TreeChange {
        base: &bases[1],
        tree: &test.snapshot().await,
    };
    let delivered = TestRepository::new().await;
    delivered.shell("echo new | tee a > b");
    let approved = TreeChange {
        base: &bases[0],
        tree: &delivered.snapshot().await,
    };
    let compare = || compare_changes(&repository.directory, &approved, &squash);
    assert_eq!(compare().await.unwrap(), Comparison::Unknown);

    test.shell("rm later");
    assert_eq!(test.snapshot().await, *approved.tree);
    assert_eq!(compare().await.unwrap(), Comparison::Same);
}
