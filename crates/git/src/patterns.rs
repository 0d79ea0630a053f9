//! The `.gitignore` patterns with which a plan names files.

use anyhow::Context;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use zeroshot_protocol::constraints::Pattern;

pub fn matcher(patterns: &[Pattern]) -> anyhow::Result<Gitignore> {
    let mut builder = GitignoreBuilder::new("");
    builder.allow_unclosed_class(false);
    for pattern in patterns {
        builder.add_line(None, as_line(pattern)).with_context(|| {
            format!("cannot use the pattern `{pattern}`; write it as in a `.gitignore`")
        })?;
    }
    Ok(builder.build()?)
}

/// Returns the pattern as a line of a `.gitignore`, where `./tests` would match nothing.
pub fn as_line(pattern: &Pattern) -> &str {
    let line = pattern.as_str().trim();
    line.strip_prefix('.')
        .filter(|rest| rest.starts_with('/'))
        .unwrap_or(line)
}
