//! Replaces the `${…}` variables of `devcontainer.json`. The host's variables are never read.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const WORKSPACE: &str = "/workspace";
/// A longer value is refused later, so the rest of it need not be built.
const MAX_BYTES: usize = 128 << 10;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(\w+)(?::([^:}]+))?(?::([^}]*))?\}").expect("the pattern is valid")
});

pub struct Substitution<'a> {
    /// The values for `${containerEnv:NAME}`.
    pub container: &'a BTreeMap<String, String>,
}

impl Substitution<'_> {
    pub fn apply(&self, text: &str) -> String {
        let mut added_bytes = 0;
        let replaced = VARIABLE.replace_all(text, |found: &Captures| {
            let part = |index| found.get(index).map_or("", |part| part.as_str());
            let value = match part(1) {
                _ if added_bytes > MAX_BYTES => "",
                "containerEnv" => self.container.get(part(2)).map_or(part(3), String::as_str),
                "localEnv" | "env" => part(3),
                "containerWorkspaceFolder" | "localWorkspaceFolder" => WORKSPACE,
                "containerWorkspaceFolderBasename"
                | "localWorkspaceFolderBasename"
                | "devcontainerId" => "workspace",
                // Any other is the shell's own.
                _ => part(0),
            };
            added_bytes += value.len();
            value.to_owned()
        });
        replaced.into_owned()
    }
}

/// Returns the variables in `text` that would be read on the host, as they are written.
pub fn host_variables_in(text: &str) -> impl Iterator<Item = String> {
    let found = VARIABLE.captures_iter(text);
    let of_host = found.filter(|found| ["localEnv", "env"].contains(&&found[1]));
    of_host.map(|found| found[0].to_owned())
}
