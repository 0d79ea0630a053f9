//! Picks the files that decide which dependencies a project installs.

/// The lock files of one kind of project, and the manifests that count where it has none.
struct Ecosystem {
    lock_files: &'static str,
    manifests: &'static str,
}

/// The names are separated by white space. A `*` stands for any text.
const ECOSYSTEMS: [Ecosystem; 10] = [
    Ecosystem {
        lock_files: "uv.lock poetry.lock pdm.lock Pipfile.lock pixi.lock pylock*.toml",
        manifests: "pyproject.toml setup.py setup.cfg Pipfile environment.yml",
    },
    Ecosystem {
        lock_files: "package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock*",
        manifests: "package.json",
    },
    Ecosystem {
        lock_files: "Cargo.lock",
        manifests: "Cargo.toml",
    },
    Ecosystem {
        lock_files: "Gemfile.lock",
        manifests: "Gemfile *.gemspec",
    },
    Ecosystem {
        lock_files: "composer.lock",
        manifests: "composer.json",
    },
    Ecosystem {
        lock_files: "mix.lock",
        manifests: "mix.exs",
    },
    Ecosystem {
        lock_files: "gradle.lockfile",
        manifests: "build.gradle build.gradle.kts libs.versions.toml",
    },
    Ecosystem {
        lock_files: "packages.lock.json",
        manifests: "*.csproj *.fsproj",
    },
    Ecosystem {
        lock_files: "Package.resolved",
        manifests: "Package.swift",
    },
    Ecosystem {
        lock_files: "pubspec.lock",
        manifests: "pubspec.yaml",
    },
];

/// The files that count in any project.
const ALWAYS: &str = "*.lock *requirements*.txt constraints*.txt go.mod go.sum go.work pom.xml
    .python-version .node-version .nvmrc .ruby-version .tool-versions mise.toml rust-toolchain*";

/// Returns those of a tree's `paths` on which its installed dependencies depend.
pub fn select(paths: &[String]) -> Vec<&str> {
    let mut names = Vec::from_iter(ALWAYS.split_whitespace());
    for ecosystem in ECOSYSTEMS {
        let lock_files = Vec::from_iter(ecosystem.lock_files.split_whitespace());
        // A lock file in a subdirectory may be an example's, and says nothing about the root.
        let mut at_root = paths.iter().filter(|path| !path.contains('/'));
        if !at_root.any(|path| has_name(path, &lock_files)) {
            names.extend(ecosystem.manifests.split_whitespace());
        }
        names.extend(lock_files);
    }
    let is_requirements = |path: &str| path.starts_with("requirements/") && path.ends_with(".txt");
    let paths = paths.iter().map(String::as_str);
    paths
        .filter(|path| has_name(path, &names) || is_requirements(path))
        .collect()
}

fn has_name(path: &str, patterns: &[&str]) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    patterns.iter().any(|pattern| {
        let mut parts = pattern.split('*');
        let mut rest = name.strip_prefix(parts.next().unwrap_or_default());
        let Some(end) = parts.next_back() else {
            return rest == Some("");
        };
        for middle in parts {
            rest = rest.and_then(|rest| Some(rest.split_once(middle)?.1));
        }
        rest.is_some_and(|rest| rest.ends_with(end))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(paths: &str) -> String {
        let paths = Vec::from_iter(paths.split(' ').map(String::from));
        select(&paths).join(" ")
    }

    #[test]
    fn a_manifest_counts_only_where_no_lock_file_speaks_for_it() {
        assert_eq!(selected("pyproject.toml uv.lock src/a.py"), "uv.lock");
        assert_eq!(selected("pyproject.toml src/a.py"), "pyproject.toml");
        let nested = "package.json examples/yarn.lock";
        assert_eq!(selected(nested), nested);
        let requirements = "dev-requirements-3.txt requirements/base.txt";
        assert_eq!(selected(&format!("{requirements} notes.txt")), requirements);
    }
}
