//! Finds the Rust files that exist only for tests, because `#[cfg(test)] mod name;` declares them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_protocol::ids::ObjectId;

/// Returns those of `files` that are in a test module of `tree`.
pub async fn only_for_tests(
    repository: &Repository,
    tree: &ObjectId,
    files: &[PathBuf],
) -> Result<HashSet<PathBuf>> {
    static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"#\[cfg\(test\)\]\s*(?:#\[.*\]\s*)*(?:pub\S*\s+)?mod\s+(\w+)\s*;";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let sources = || {
        files
            .iter()
            .filter(|file| file.extension() == Some("rs".as_ref()))
    };
    let directories = BTreeSet::from_iter(sources().flat_map(|file| file.ancestors().skip(1)));
    let parents = directories.into_iter().flat_map(|directory| {
        let inside = ["lib.rs", "main.rs", "mod.rs"].map(|name| directory.join(name));
        let files = inside.into_iter().chain([directory.with_extension("rs")]);
        files.filter_map(move |file| Some((directory, file.to_str()?.to_owned())))
    });
    let parents = Vec::<(&Path, String)>::from_iter(parents);
    let paths = Vec::from_iter(parents.iter().map(|(_, file)| file.as_str()));
    let mut modules = HashSet::new();
    for ((directory, _), text) in parents.iter().zip(repository.read(tree, &paths).await?) {
        let declared = DECLARATION.captures_iter(&text);
        modules.extend(declared.map(|found| directory.join(&found[1])));
    }
    let is_in_module = |file: &&PathBuf| {
        let module = file.with_extension("");
        module.ancestors().any(|path| modules.contains(path))
    };
    Ok(sources().filter(is_in_module).cloned().collect())
}
