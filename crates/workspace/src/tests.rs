//! Tests the creation and reuse of copies, on real repositories.

use std::fs;
use std::path::PathBuf;

use zeroshot_git::testing::TestRepository;

use crate::copies::{Copies, CopySource};

/// Copies the work to `../copies/it/files`, and returns the paths that were too large.
async fn copy(test: &TestRepository, copies: &Copies) -> Vec<PathBuf> {
    let tree = test.snapshot().await;
    let work = test.path("work");
    let index = test.path("index");
    copies.retire("it");
    copies
        .create(
            "it",
            &test.repository,
            &tree,
            Some(CopySource::new(&work, &index)),
            &Default::default(),
        )
        .await
        .unwrap()
}

#[tokio::test]
async fn a_copy_has_the_tree_and_ignored_files_and_follows_no_link() {
    let test = TestRepository::new().await;
    test.shell(
        "printf '$Id$\\r\\n' > dos
         printf 'deps/\\n*.o\\n' > .gitignore
         mkdir -p deps/empty out ../outside; echo secret > ../outside/f
         echo lib > deps/lib; chmod 755 deps/lib; touch -d 2001-02-03 deps/lib out/a.o
         ln -s ../../outside deps/link; ln -s $PWD/dos deps/own; mkfifo deps/pipe",
    );
    copy(&test, &Copies::new(test.path("copies"), None)).await;
    assert_eq!(
        fs::read(test.path("copies/it/files/dos")).unwrap(),
        b"$Id$\r\n"
    );
    let listing =
        "cd ../copies/it/files; find deps out -mindepth 1 -printf '%p %y\\n' | sort | paste -sd ,";
    assert_eq!(
        test.shell(listing),
        "deps/empty d,deps/lib f,deps/link l,deps/own l,out/a.o f"
    );
    assert_eq!(test.shell("readlink ../copies/it/files/deps/own"), "../dos");
    assert_eq!(test.shell("cat ../copies/it/files/deps/link/f"), "secret");
    assert_eq!(
        test.shell("find ../copies/it/files/deps/lib -printf '%m %TY'"),
        "755 2001"
    );
}

#[tokio::test]
async fn a_later_copy_reuses_unchanged_files_and_detects_edits_on_either_side() {
    let test = TestRepository::new().await;
    let list_all = "find deps top.o -printf '%p %y %m %l\\n' -type f -exec cat {} ';' | sort";
    let copies = Copies::new(test.path("copies"), None);
    test.shell(
        "printf 'deps/\\n*.o\\n' > .gitignore; mkdir -p deps/a/b deps/c; ln -s a deps/link
         for file in top.o deps/same deps/a/b/one deps/a/two deps/c/three
         do echo $file > $file; done",
    );
    copy(&test, &copies).await;
    let in_copy = |script: &str| test.shell(&format!("cd ../copies/it/files; {script}"));
    let unchanged_inodes = || in_copy("stat -c '%i %w' deps/same top.o");
    let first = unchanged_inodes();
    let edit_keeping_mtime =
        "cp -p deps/a/two ../t; echo deps/a/TWO > deps/a/two; touch -r ../t deps/a/two";
    for (writer, reviewer) in [
        (":", ":"),
        (":", edit_keeping_mtime),
        (edit_keeping_mtime, ":"),
        (
            ":",
            "rm -r deps/a/b; touch deps/a/b deps/new; chmod 0 deps/c; ln -sfn /etc deps/link",
        ),
        (
            "rm -r deps/c; echo now > deps/c; mkdir deps/d; chmod +x deps/a/two",
            "mv deps/a deps/z; ln -s z deps/a",
        ),
    ] {
        test.shell(writer);
        in_copy(reviewer);
        copy(&test, &copies).await;
        assert_eq!(
            in_copy(list_all),
            test.shell(list_all),
            "{writer}; {reviewer}"
        );
        assert_eq!(unchanged_inodes(), first, "{writer}; {reviewer}");
    }
}

#[tokio::test]
async fn ignored_files_over_the_size_limit_are_left_out_without_reflinks() {
    let test = TestRepository::new().await;
    test.shell("echo '/*/' > .gitignore; mkdir big small; truncate -s 11G big/f; touch small/f");
    let has_reflinks =
        test.shell("cp --reflink=always .gitignore ../probe && echo yes || echo no") == "yes";
    let too_large = copy(&test, &Copies::new(test.path("copies"), None)).await;
    assert_eq!(
        too_large,
        Vec::from_iter((!has_reflinks).then(|| PathBuf::from("big")))
    );
    assert_eq!(test.path("copies/it/files/big/f").exists(), has_reflinks);
    assert!(test.path("copies/it/files/small/f").exists());
}
