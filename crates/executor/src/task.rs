//! An issue or a pull request as a run's source and input.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Context;
use regex::Regex;
use serde_json::{Value, json};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::discussion::{Discussion, Task};
use zeroshot_protocol::source::{self, Source};

use crate::remote::git_remote;
use zeroshot_forge::{Forge, ForgeAccess, Text, connect, ignore_statuses};

const MAX_LINKED_ISSUES: usize = 5;

/// `named` is where its repository is fetched from.
pub async fn resolve_task(
    url: &str,
    named: source::Remote,
    credentials: Option<GitCredentials>,
    authorities: Option<PathBuf>,
) -> anyhow::Result<Task> {
    let (discussion, scratch): (Discussion, _) = (url.parse()?, tempfile::tempdir()?);
    let access = ForgeAccess {
        address: named.url.address()?,
        credentials,
        authorities,
    };
    let remote = git_remote(&access, scratch.path().into());
    let (forge, repository) = (connect(&access).await?, named.url.clone());
    check_place(&*forge, &discussion)?;
    let (text, source, scope, linked) = if discussion.is_pull {
        let pull = forge.pull(discussion.number).await?;
        let (branch, revision) = (pull.base.parse()?, forge.fork_point(&pull).await?);
        let scope = json!({
            "baseRepository": repository, "baseBranch": branch, "baseRevision": revision,
            "headRepository": repository, "headBranch": pull.branch, "headRevision": pull.head,
        });
        let linked = linked_issues(&*forge, &pull.text.body).await?;
        (
            pull.text,
            Source {
                repository,
                branch,
                revision,
                change: Some(pull.head),
                remote: Some(named),
            },
            scope,
            linked,
        )
    } else {
        let text = forge.issue(discussion.number).await?;
        let (branch, revision) = remote.tip(None).await?;
        let scope =
            json!({"baseRepository": repository, "baseBranch": branch, "baseRevision": revision});
        (
            text,
            Source {
                repository,
                branch,
                revision,
                change: None,
                remote: Some(named),
            },
            scope,
            Vec::new(),
        )
    };
    let Text { title, body } = text;
    let context =
        json!({"title": title, "body": body, "reviewScope": scope, "linkedIssues": linked});
    let mut input =
        json!({"url": url, "task": format!("{title}\n\n{body}").trim(), "context": context});
    if !discussion.is_pull {
        input["issueNumber"] = discussion.number.to_string().into();
    }
    Ok(Task {
        title,
        source,
        input,
    })
}

/// A repository's credentials are for that repository alone.
pub fn check_place(forge: &dyn Forge, discussion: &Discussion) -> anyhow::Result<()> {
    let (page, asked) = (forge.page(), &discussion.repository);
    let is_same = page
        .as_str()
        .trim_end_matches('/')
        .eq_ignore_ascii_case(asked.as_str());
    is_same.then_some(()).with_context(|| {
        format!("the run's repository is {page}, and the address is of {asked}; make them agree")
    })
}

/// Those that the text says it closes.
async fn linked_issues(forge: &dyn Forge, text: &str) -> anyhow::Result<Vec<Value>> {
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(?i-u:clos|fix|resolv)[a-zA-Z]*:?\s+#([0-9]+)")
            .expect("the pattern is valid")
    });
    let numbers: BTreeSet<u64> = CLOSING
        .captures_iter(text)
        .filter_map(|found| found[1].parse().ok())
        .collect();
    let mut issues = Vec::new();
    for number in numbers.into_iter().take(MAX_LINKED_ISSUES) {
        if let Some(Text { title, body }) =
            ignore_statuses(&[403, 404, 410], forge.issue(number).await)?
        {
            issues.push(json!({"url": format!("{}/issues/{number}", forge.page()), "title": title, "body": body}));
        }
    }
    Ok(issues)
}
