//! An argument with a person's words, which `-` reads from stdin.

use std::convert::Infallible;
use std::str::FromStr;

use anyhow::Context;
use zeroshot_protocol::task::Words;

use crate::files;

/// It is checked only when it is read, because clap would repeat a long value in its error.
#[derive(Clone)]
pub struct WordsArg(String);

impl FromStr for WordsArg {
    type Err = Infallible;

    fn from_str(argument: &str) -> Result<Self, Infallible> {
        Ok(Self(argument.into()))
    }
}

impl WordsArg {
    pub fn read(&self) -> anyhow::Result<Words> {
        let text = text_or_stdin(&self.0).context("cannot read the words from stdin")?;
        Ok(text.parse()?)
    }
}

/// Returns the argument, or the text on stdin if the argument is `-`.
pub fn text_or_stdin(argument: &str) -> anyhow::Result<String> {
    if argument != "-" {
        return Ok(argument.into());
    }
    let text = files::read_to_string(std::io::stdin())?;
    Ok(text.replace("\r\n", "\n").trim_end().into())
}
