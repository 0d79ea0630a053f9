//! The commands that plans and hooks run, as lists of arguments.

use crate::graph::NonEmpty;
use crate::text::checked_text;

/// The arguments that come before a script in the command that runs it.
pub(crate) const BASH: [&str; 6] = ["bash", "-e", "-o", "pipefail", "-c", "--"];

checked_text!(
    /// One argument of a command, a script, or the value of a public variable.
    Argument,
    "text with no NUL, 65,536 bytes at most",
    |text| text.len() <= 65_536 && !text.contains('\0')
);

impl Argument {
    /// Returns the script that `command` runs, if `in_bash` has made that command.
    pub fn script_of(command: &[Self]) -> Option<&str> {
        let (script, shell) = command.split_last()?;
        shell
            .iter()
            .map(Self::as_str)
            .eq(BASH)
            .then_some(script.as_str())
    }

    /// Returns the command that runs this text as a Bash script. The executor adds further checks
    /// to the script before it runs; see the `script` module.
    pub fn in_bash(self) -> NonEmpty<Self> {
        let mut arguments = Vec::from(BASH.map(Self::known));
        arguments.push(self);
        arguments.try_into().expect("the command is not empty")
    }
}
