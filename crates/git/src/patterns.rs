//! The `.gitignore` patterns with which a plan names files.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use zeroshot_error::{Context, Error, Result};
use zeroshot_protocol::constraints::Pattern;

pub fn matcher(patterns: &[Pattern]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new("");
    builder.allow_unclosed_class(false);
    for pattern in patterns {
        builder
            .add_line(None, as_line(pattern))
            .map_err(Error::permanent)
            .with_context(|| {
                format!("cannot use the pattern `{pattern}`; write it as in a `.gitignore`")
            })?;
    }
    builder.build().map_err(Error::permanent)
}

/// Returns the pattern as a line of a `.gitignore`, where `./tests` would match nothing.
pub fn as_line(pattern: &Pattern) -> &str {
    let line = pattern.as_str().trim();
    line.strip_prefix('.')
        .filter(|rest| rest.starts_with('/'))
        .unwrap_or(line)
}
