//! Recognizes the directories in which package managers and build tools keep dependencies and
//! caches.

use std::path::Path;

/// Names that mean dependencies or a cache wherever they are.
pub const NAMES: &[&str] = &[
    // JavaScript
    "node_modules",
    "bower_components",
    ".npm",
    ".pnpm-store",
    ".yarn",
    ".pnp.cjs",
    ".pnp.loader.mjs",
    ".turbo",
    ".parcel-cache",
    ".eslintcache",
    // Python
    ".venv",
    "venv",
    "__pycache__",
    "__pypackages__",
    ".eggs",
    ".tox",
    ".nox",
    ".pixi",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    // The directories of an environment's `caches`
    "zeroshot-caches",
    // Other languages
    ".cache",
    ".gradle",
    ".m2",
    ".bundle",
    ".build",
    ".dart_tool",
    ".stack-work",
    ".terraform",
    ".zig-cache",
    "dist-newstyle",
    "elm-stuff",
];

/// Names that a directory of source files could have too. They count only beside one of these
/// files.
const NAMES_BESIDE_MANIFESTS: &[(&str, &[&str])] = &[
    (
        "target",
        &["Cargo.toml", "pom.xml", "build.sbt", "project.clj"],
    ),
    (
        "vendor",
        &["go.mod", "composer.json", "Gemfile", "Cargo.toml"],
    ),
    ("deps", &["mix.exs", "rebar.config"]),
    ("_build", &["mix.exs", "rebar.config", "dune-project"]),
    ("Pods", &["Podfile"]),
];
const NAMES_AT_THE_ROOT: [&str; 2] = ["target", "vendor"];

/// Files with which tools mark an environment or a cache, whatever its name.
const MARKERS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

/// Returns true if `path`, which is relative to `root`, holds dependencies or a cache.
pub fn is_dependency_or_cache(root: &Path, path: &Path, is_directory: bool) -> bool {
    let name = path
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    if NAMES.contains(&name) || name.ends_with(".egg-info") {
        return true;
    }
    if !is_directory {
        return false;
    }
    let directory = root.join(path);
    let is_beside_manifest = NAMES_BESIDE_MANIFESTS.iter().any(|(known, manifests)| {
        *known == name
            && manifests
                .iter()
                .any(|file| directory.with_file_name(file).exists())
    });
    is_beside_manifest
        || NAMES_AT_THE_ROOT
            .iter()
            .any(|known| path == Path::new(known))
        || MARKERS.iter().any(|marker| directory.join(marker).exists())
}
