//! Chooses the image and the commands that install a project's dependencies, by its language.
//!
//! `startup` runs again on cached files, so each command is quick when there is nothing to do.

use super::project::ProjectFiles;
use super::python;

/// The part of an environment that a language needs. The scripts are lists of lines.
#[derive(Default)]
pub struct Toolchain {
    pub image: Option<String>,
    pub setup: Vec<String>,
    pub startup: Vec<String>,
    pub caches: Vec<&'static str>,
}

struct Language {
    manifests: &'static str,
    /// The words by which a test command shows that it is for this language.
    programs: &'static str,
    toolchain: fn(&ProjectFiles, &str) -> Toolchain,
}

const LANGUAGES: [Language; 10] = [
    Language {
        manifests: "Cargo.toml",
        programs: "cargo",
        toolchain: rust,
    },
    Language {
        manifests: "go.mod",
        programs: "go",
        toolchain: go,
    },
    Language {
        manifests: "pyproject.toml setup.py setup.cfg requirements.txt",
        programs: "pytest python python3 uv poetry",
        toolchain: python::toolchain,
    },
    Language {
        manifests: "package.json",
        programs: "npm pnpm yarn bun node",
        toolchain: node,
    },
    Language {
        manifests: "Gemfile Rakefile",
        programs: "bundle rake",
        toolchain: ruby,
    },
    Language {
        manifests: "pom.xml",
        programs: "mvn",
        toolchain: maven,
    },
    Language {
        manifests: "gradlew",
        programs: "gradlew",
        toolchain: gradle,
    },
    Language {
        manifests: "mix.exs",
        programs: "mix",
        toolchain: elixir,
    },
    Language {
        manifests: "Package.swift",
        programs: "swift",
        toolchain: swift,
    },
    Language {
        manifests: "CMakeLists.txt Makefile GNUmakefile",
        programs: "cmake",
        toolchain: c,
    },
];

/// Returns the toolchain that the `test` command needs, or else that of the first manifest.
pub fn detect(project: &ProjectFiles, test: &str) -> Toolchain {
    let words = Vec::from_iter(test.split([' ', '/']));
    let is_used = |language: &&Language| {
        language
            .programs
            .split(' ')
            .any(|name| words.contains(&name))
    };
    let is_present =
        |language: &&Language| language.manifests.split(' ').any(|file| project.has(file));
    let language = LANGUAGES
        .iter()
        .find(is_used)
        .or(LANGUAGES.iter().find(is_present));
    language.map_or_else(Toolchain::default, |language| {
        (language.toolchain)(project, test)
    })
}

/// Returns a line that installs Debian's `packages`, unless the `probe` succeeds without them.
pub fn install_unless(probe: &str, packages: &str) -> String {
    format!(
        "if ! {probe} >/dev/null 2>&1; then\n  apt-get update --quiet\n  \
         apt-get install --quiet --yes --no-install-recommends {packages}\nfi"
    )
}

pub fn quoted(word: &str) -> String {
    shlex::Quoter::new()
        .allow_nul(true)
        .quote(word)
        .unwrap_or_default()
        .into()
}

fn image(name: &str, version: Option<String>, default: &str) -> Option<String> {
    Some(format!("{name}:{}", version.as_deref().unwrap_or(default)))
}

fn rust(project: &ProjectFiles, _: &str) -> Toolchain {
    let mut toolchain = Toolchain {
        image: image("rust", project.version(&[], "rust"), "1"),
        startup: vec!["cargo fetch".into()],
        caches: vec!["CARGO_HOME"],
        ..Toolchain::default()
    };
    let settings = ["rust-toolchain.toml", "rust-toolchain"]
        .map(|file| project.toml(file)["toolchain"].clone());
    let settings = settings
        .into_iter()
        .find(|settings| !settings.is_null())
        .unwrap_or_default();
    let bare_channel = project.find("rust-toolchain", r"\A\s*([\w.-]+)\s*\z");
    if let Some(channel) = settings["channel"].as_str().or(bare_channel.as_deref()) {
        let mut line = format!(
            "rustup toolchain install --no-self-update {}",
            quoted(channel)
        );
        for (key, flag) in [("components", "--component"), ("targets", "--target")] {
            let names = settings[key].as_array().into_iter().flatten();
            line.extend(
                names.filter_map(|name| Some(format!(" {flag} {}", quoted(name.as_str()?)))),
            );
        }
        toolchain.setup.push(line);
    }
    if project.is_ignored("target/debug") {
        toolchain.startup.extend([
            "# Compile the dependencies once. The gate reports any errors.".into(),
            "test -d target || cargo test --workspace --no-run --quiet || true".into(),
        ]);
    }
    toolchain
}

fn go(project: &ProjectFiles, _: &str) -> Toolchain {
    // Go builds older modules, and its older images get no fixes.
    let version = project.version(&[".go-version"], "golang");
    Toolchain {
        image: image("golang", version, "1"),
        startup: vec!["go mod download".into()],
        caches: vec!["GOCACHE", "GOMODCACHE"],
        ..Toolchain::default()
    }
}

fn node(project: &ProjectFiles, _: &str) -> Toolchain {
    let version = project.version(&[".nvmrc", ".node-version"], "nodejs");
    let manager = project.find("package.json", r#""packageManager"\s*:\s*"(pnpm@[\d.]+)"#);
    let (setup, startup, cache) = if project.has("pnpm-lock.yaml") {
        let setup = format!(
            "npm install --global {}",
            manager.as_deref().unwrap_or("pnpm")
        );
        (
            Some(setup),
            "pnpm install --frozen-lockfile",
            "XDG_DATA_HOME",
        )
    } else if project.has(".yarnrc.yml") {
        let setup = "npm install --global --force corepack".into();
        (Some(setup), "yarn install --immutable", "XDG_CACHE_HOME")
    } else if project.has("yarn.lock") {
        (
            None,
            "yarn install --frozen-lockfile --prefer-offline",
            "YARN_CACHE_FOLDER",
        )
    } else if project.has("bun.lock") {
        let setup = "npm install --global bun".into();
        (
            Some(setup),
            "bun install --frozen-lockfile",
            "BUN_INSTALL_CACHE_DIR",
        )
    } else if project.has("package-lock.json") {
        (
            None,
            "npm ci --prefer-offline --no-audit --no-fund",
            "npm_config_cache",
        )
    } else {
        let startup = "npm install --no-package-lock --prefer-offline --no-audit --no-fund";
        (None, startup, "npm_config_cache")
    };
    Toolchain {
        image: image("node", version, "lts"),
        setup: Vec::from_iter(setup),
        startup: vec![startup.into()],
        caches: vec![cache],
    }
}

fn ruby(project: &ProjectFiles, _: &str) -> Toolchain {
    let mut toolchain = Toolchain {
        image: image("ruby", project.version(&[".ruby-version"], "ruby"), "3"),
        ..Toolchain::default()
    };
    if project.has("Gemfile") {
        toolchain
            .startup
            .push("bundle check || bundle install".into());
        toolchain.caches.push("BUNDLE_PATH");
    }
    toolchain
}

fn java_version(project: &ProjectFiles) -> String {
    let version = project.find(".java-version", r"^(?:\D+-)?(?:1\.)?(\d+)");
    version.unwrap_or("21".into())
}

fn maven(project: &ProjectFiles, _: &str) -> Toolchain {
    let options = r#"MAVEN_OPTS="-Dmaven.repo.local=$MAVEN_REPOSITORY $MAVEN_OPTS""#;
    Toolchain {
        image: Some(format!("maven:3-eclipse-temurin-{}", java_version(project))),
        setup: vec![format!("echo '{options}' >>/etc/mavenrc")],
        startup: vec![
            r#"test -d "$MAVEN_REPOSITORY" || mvn --batch-mode --quiet test || true"#.into(),
        ],
        caches: vec!["MAVEN_REPOSITORY"],
    }
}

fn gradle(project: &ProjectFiles, _: &str) -> Toolchain {
    Toolchain {
        image: Some(format!("eclipse-temurin:{}", java_version(project))),
        startup: vec![
            r#"test -d "$GRADLE_USER_HOME" || ./gradlew --no-daemon test || true"#.into(),
        ],
        caches: vec!["GRADLE_USER_HOME"],
        ..Toolchain::default()
    }
}

fn elixir(project: &ProjectFiles, _: &str) -> Toolchain {
    let commands = [
        "local.hex --force --if-missing",
        "local.rebar --force --if-missing",
        "deps.get",
    ];
    Toolchain {
        image: image("elixir", project.version(&[], "elixir"), "latest"),
        startup: commands.map(|command| format!("mix {command}")).into(),
        caches: vec!["HEX_HOME", "MIX_HOME"],
        ..Toolchain::default()
    }
}

fn swift(project: &ProjectFiles, _: &str) -> Toolchain {
    Toolchain {
        image: image(
            "swift",
            project.version(&[".swift-version"], "swift"),
            "latest",
        ),
        startup: vec!["swift package resolve".into()],
        ..Toolchain::default()
    }
}

/// A Makefile alone says nothing about the language, so the project must also have C or C++ files.
fn c(project: &ProjectFiles, _: &str) -> Toolchain {
    let mut names = [".", "src"]
        .into_iter()
        .flat_map(|directory| project.names_in(directory));
    let has_sources = names.any(|name| {
        [".c", ".cc", ".cpp", ".h"]
            .iter()
            .any(|end| name.ends_with(end))
    });
    let setup = if project.has("CMakeLists.txt") {
        Some(install_unless("cmake --version", "build-essential cmake"))
    } else {
        has_sources.then(|| install_unless("cc --version", "build-essential"))
    };
    Toolchain {
        setup: Vec::from_iter(setup),
        ..Toolchain::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn toolchain(files: &[(&str, &str)], test: &str) -> Toolchain {
        let (_directory, project) = ProjectFiles::with(files);
        detect(&project, test)
    }

    #[test]
    fn the_image_follows_the_test_command_and_the_version_files() {
        for (files, test, expected) in [
            (
                &[("package.json", "{}"), (".nvmrc", "\u{feff}v22.4.0\r\n")][..],
                "",
                "node:22.4.0",
            ),
            (
                &[("package.json", "{}"), (".nvmrc", "lts/*\n")],
                "",
                "node:lts",
            ),
            (
                &[("Gemfile", ""), (".ruby-version", "ruby-3.3.1")],
                "",
                "ruby:3.3.1",
            ),
            (
                &[
                    ("go.mod", ""),
                    (".tool-versions", "nodejs 20\ngolang 1.23.2\n"),
                ],
                "",
                "golang:1.23.2",
            ),
            (
                &[("Cargo.toml", ""), (".python-version", "3.13")],
                ".venv/bin/python -m x",
                "python:3.13",
            ),
        ] {
            assert_eq!(toolchain(files, test).image.as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_pinned_rust_toolchain_is_installed_once_and_its_names_stay_text() {
        let pinned = "[toolchain]\nchannel = \"1.85\"\ncomponents = [\"clippy\", \"a; b\"]\n";
        let setup = toolchain(&[("Cargo.toml", ""), ("rust-toolchain.toml", pinned)], "").setup;
        let expected =
            "rustup toolchain install --no-self-update 1.85 --component clippy --component 'a; b'";
        assert_eq!(setup, [expected]);
    }
}
