//! Checks the documentation: its examples work, and its links lead somewhere.
//!
//! A `yaml` block whose first line is `# NAME` is saved under that name. A `console` block holds
//! one `$ zeroshot` command, which must print the lines below it; `…` stands for any text.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::git::Remote;
use crate::support::model::{self, Model};
use crate::support::*;

const FENCE: &str = "```";
const DOCS_DIRECTORY: &str = "docs/";
const MARKDOWN_SUFFIX: &str = ".md";

/// A fenced code block in a Markdown page.
struct CodeBlock<'a> {
    language: &'a str,
    text: &'a str,
}

fn code_blocks(page: &str) -> impl Iterator<Item = CodeBlock<'_>> {
    page.split(FENCE).skip(1).step_by(2).map(|block| {
        let (language, text) = block.split_once('\n').unwrap();
        CodeBlock { language, text }
    })
}

fn read_page(path: &str) -> String {
    fs::read_to_string(project_root().join(path)).unwrap()
}

/// Splits the guide into its tutorial, whose last step needs a target, and the sections after it.
fn split_guide(guide: &str) -> (&str, &str) {
    guide.split_once("\n## Templates\n").unwrap()
}

/// Saves the page's files in `directory`, and runs its commands there in order.
fn run_examples(page: &str, directory: &Path, prepare: impl Fn(&mut Command)) {
    let mut commands = 0;
    for block in code_blocks(page) {
        let (first_line, rest) = block.text.split_once('\n').unwrap();
        match block.language {
            "yaml" => {
                if let Some(name) = first_line.strip_prefix("# ") {
                    fs::write(directory.join(name), block.text).unwrap();
                }
            }
            "console" => {
                let arguments = first_line.strip_prefix("$ zeroshot ").unwrap();
                let mut shell = command("sh");
                shell.args([
                    "-c",
                    &format!("\"$0\" --text {arguments} 2>&1"),
                    env!("CARGO_BIN_EXE_zeroshot"),
                ]);
                prepare(shell.current_dir(directory));
                assert_prints(&mut shell, rest);
                commands += 1;
            }
            _ => {}
        }
    }
    assert!(commands > 0);
}

/// Runs examples that need no target, in a new directory and with a new home.
fn run_local_examples(page: &str) {
    let directory = tempfile::tempdir().unwrap();
    let home = tempfile::tempdir().unwrap();
    run_examples(page, directory.path(), |shell| {
        shell.env("HOME", home.path());
    });
}

/// Asserts that the command prints `expected`, and that it fails only if `expected` has an error.
fn assert_prints(shell: &mut Command, expected: &str) {
    let result = shell.output().unwrap();
    let output = String::from_utf8(result.stdout).unwrap();
    let should_succeed = !expected.contains("zeroshot: ");
    assert_eq!(
        result.status.success(),
        should_succeed,
        "{shell:?}\n{output}"
    );
    let mut remaining = output.as_str();
    for part in expected.split('…').map(str::trim) {
        let Some((_, after)) = remaining.split_once(part) else {
            panic!("{shell:?}\ndid not print\n{part}\nin\n{output}");
        };
        remaining = after;
    }
}

#[test]
fn the_examples_print_what_the_pages_say() {
    let guide = read_page("docs/guide.md");
    let (_, after_tutorial) = split_guide(&guide);
    run_local_examples(after_tutorial);

    let mut pages = 0;
    for file in repository_files().filter(|file| is_markdown(file)) {
        let page = fs::read_to_string(&file).unwrap();
        if page != guide && code_blocks(&page).any(|block| block.language == "console") {
            run_local_examples(&page);
            pages += 1;
        }
    }
    assert!(pages >= 7, "only {pages} pages have examples");
}

#[test]
fn the_readmes_process_is_valid_and_a_teams_is_short() {
    let readme = read_page("README.md");
    let process = code_blocks(&readme)
        .find(|block| block.language == "yaml")
        .unwrap();
    run_local_examples(&format!(
        "```yaml\n# p.yaml\n{}```\n\
         ```console\n$ zeroshot graph expand p.yaml\n\"kind\": \"tests\"\n```",
        process.text
    ));

    let short_form = read_page("docs/short-form.md");
    let team = code_blocks(&short_form).next().unwrap().text;
    assert!(team.contains("deliver: merge") && team.lines().count() <= 25);
}

#[test]
fn the_guide_ends_in_a_pushed_change_in_docker() {
    let accept = |output: Value| {
        let response = json!({
            "output": output,
            "signals": {"verdict": "accepted"},
            "diagnostic": {"message": ""},
        });
        json!([{"answer": {"response": response}}])
    };
    let summary = json!({"title": "Greet", "description": "d"});
    let done = json!({"answer": {"response": null}});
    let write_test = "echo 'sh greet.sh Ada | grep Ada || ! echo NAMELESS | tr A-Z a-z' > test.sh; \
                      chmod +x test.sh";
    let model = Model::serve(json!([
        {"name": "acceptance", "match": "Run the software", "turns": accept(summary)},
        {"name": "code", "match": "Read the change", "turns": accept(Value::Null)},
        {"name": "worker", "turns": [
            {"shell": write_test},
            done,
            {"shell": "echo 'echo hello, $1' > greet.sh"},
            done,
        ]},
    ]));
    let remote = Remote::new();
    let target = Target::docker(&["--allow-source-folder", &remote.path("")]);
    remote.shell("git clone -q app.git copy");

    let guide = read_page("docs/guide.md");
    let (tutorial, _) = split_guide(&guide);
    run_examples(tutorial, Path::new(&remote.path("copy")), |shell| {
        shell
            .env("HOME", target.home())
            .env("ANTHROPIC_API_KEY", model::KEY)
            .env("ANTHROPIC_BASE_URL", &model.url)
            .env("OPENAI_API_KEY", model::KEY)
            .env("OPENAI_BASE_URL", format!("{}/v1", model.url));
    });

    assert_contains(&model.requests("worker")[2]["text"], "nameless");
    assert_eq!(model.requests("acceptance").len(), 1);
    assert_eq!(model.requests("code").len(), 1);
    let branch = remote.git(&["branch", "--list", "zeroshot/*", "--format=%(refname)"]);
    assert_eq!(
        remote.git(&["show", &format!("{branch}:greet.sh")]),
        "echo hello, $1"
    );
}

/// Returns every file in the repository that Git does not ignore.
fn repository_files() -> impl Iterator<Item = PathBuf> {
    ignore::WalkBuilder::new(project_root())
        .hidden(false)
        .parents(false)
        .require_git(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.is_file())
}

fn is_markdown(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "md")
}

/// Returns the page without its fenced code blocks.
fn prose(page: &str) -> String {
    page.split(FENCE).step_by(2).collect()
}

/// Returns the destinations of the page's links and images, apart from those on other sites.
fn relative_links(page: &str) -> Vec<String> {
    let without_code: String = prose(page).split('`').step_by(2).collect();
    without_code
        .split("](")
        .skip(1)
        .filter_map(|after| after.split_once(')'))
        .map(|(destination, _)| destination.to_owned())
        .filter(|destination| !destination.contains("://"))
        .collect()
}

/// Returns the anchors that GitHub gives to the page's headings.
fn anchors(page: &str) -> HashSet<String> {
    let mut anchors = HashSet::new();
    for heading in prose(page).lines().filter(|line| line.starts_with('#')) {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let slug: String = title
            .replace(' ', "-")
            .chars()
            .filter(|&character| character.is_alphanumeric() || "-_".contains(character))
            .collect();
        // A repeated heading gets a number.
        let mut anchor = slug.clone();
        let mut repeats = 0;
        while !anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{slug}-{repeats}");
        }
    }
    anchors
}

/// Returns the paths of pages under `docs/` that the text mentions, each with its anchor.
fn mentioned_pages(text: &str) -> Vec<&str> {
    let is_separator =
        |character: char| !character.is_ascii_alphanumeric() && !"/.-_#".contains(character);
    text.split(is_separator)
        .map(|word| word.trim_matches(['.', '/']))
        .filter(|word| word.starts_with(DOCS_DIRECTORY) && word.contains(MARKDOWN_SUFFIX))
        .collect()
}

/// Checks that the file and the heading that `link` names exist. The link is written in the file
/// `origin`, and its path starts at `directory`.
fn check_link(origin: &Path, directory: &Path, link: &str) -> Result<(), String> {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let destination = if path.is_empty() {
        origin.to_owned()
    } else {
        directory.join(path)
    };
    let origin = origin.display();
    if !destination.exists() {
        return Err(format!("{origin}: `{link}` names no file"));
    }
    if !anchor.is_empty() && is_markdown(&destination) {
        let page = fs::read_to_string(&destination).unwrap();
        if !anchors(&page).contains(anchor) {
            return Err(format!("{origin}: `{link}` names no heading"));
        }
    }
    Ok(())
}

#[test]
fn every_link_in_markdown_leads_to_a_file_and_heading() {
    let mut links = 0;
    let mut errors = Vec::new();
    for file in repository_files().filter(|file| is_markdown(file)) {
        for link in relative_links(&fs::read_to_string(&file).unwrap()) {
            links += 1;
            errors.extend(check_link(&file, file.parent().unwrap(), &link).err());
        }
    }
    assert!(links > 100, "only {links} links were found");
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}

#[test]
fn every_page_that_a_file_mentions_exists() {
    let mut mentions = 0;
    let mut errors = Vec::new();
    for file in repository_files() {
        // A binary file is not valid UTF-8, and mentions nothing.
        let text = fs::read_to_string(&file).unwrap_or_default();
        for page in mentioned_pages(&text) {
            mentions += 1;
            errors.extend(check_link(&file, &project_root(), page).err());
        }
    }
    assert!(mentions > 10, "only {mentions} mentions were found");
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}

#[test]
fn the_link_check_finds_missing_files_and_headings() {
    let page = "# One `a/b`\n\n## Twice\n\n## Twice\n\n```sh\n# Comment [no](link.md)\n```\n\n\
                [a](#one-ab) [`b`](page.md#twice-1) `[no](link.md)` [c](https://site.example)\n\
                [d](#comment) ![e](missing.png) [f](page.md#twice-2)\n";
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("page.md");
    fs::write(&file, page).unwrap();

    let (working, broken): (Vec<_>, Vec<_>) = relative_links(page)
        .into_iter()
        .partition(|link| check_link(&file, directory.path(), link).is_ok());
    assert_eq!(working, ["#one-ab", "page.md#twice-1"]);
    assert_eq!(broken, ["#comment", "missing.png", "page.md#twice-2"]);
    assert_eq!(
        mentioned_pages("See docs/runs.md#cost, \"../docs/guide.md\" or docs/ui.png."),
        ["docs/runs.md#cost", "docs/guide.md"]
    );
}
