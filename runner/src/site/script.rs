//! A script node's output: the answer on stdout, the log on stderr.

use serde_json::Value;
use zeroshot_protocol::json;
use zeroshot_protocol::ledger::{NodeError, Outcome};
use zeroshot_protocol::status::{Level, Speaker};

use super::turn::{MOST_ANSWER_BYTES, oversize};
use crate::feed::Said;
use crate::job::{Exit, Listener, Stream};

#[derive(Default)]
pub struct ScriptOutput {
    stdout: String,
    last_stderr: String,
}

impl ScriptOutput {
    pub fn outcome(&self, exit: Exit) -> Outcome {
        if exit != Exit::SUCCESS {
            let message = format!("the script {exit}. {}", self.last_stderr);
            return Outcome::failed(NodeError::Crash, message.trim_end());
        }
        if self.stdout.len() > MOST_ANSWER_BYTES {
            return oversize();
        }
        if self.stdout.trim().is_empty() {
            return Outcome::Answered(Value::Null);
        }
        json::parse(self.stdout.as_bytes()).map(Outcome::Answered).unwrap_or_else(|fault| {
            let message =
                format!("stdout is not one JSON value ({fault}); send other output to stderr");
            Outcome::failed(NodeError::Malformed, message)
        })
    }
}

impl Listener for ScriptOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn hear(&mut self, stream: Stream, line: String, said: &mut Vec<Said>) {
        match stream {
            Stream::Stdout if self.stdout.len() > MOST_ANSWER_BYTES => {}
            Stream::Stdout => self.stdout.extend([&line, "\n"]),
            Stream::Stderr => {
                self.last_stderr.clone_from(&line);
                said.push(Said::new(Level::Info, line));
            }
        }
    }
}
