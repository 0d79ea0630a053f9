//! A script node's output: the answer on stdout, the log on stderr.

use serde_json::Value;
use zeroshot_ledger::Outcome;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::json;
use zeroshot_protocol::status::{Level, Speaker};

use super::turn::{MAX_ANSWER_BYTES, oversize};
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::LogLine;
use zeroshot_sandbox::output::{OutputParser, Stream};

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
        if self.stdout.len() > MAX_ANSWER_BYTES {
            return oversize();
        }
        if self.stdout.trim().is_empty() {
            return Outcome::Answered(Value::Null);
        }
        json::parse(self.stdout.as_bytes())
            .map(Outcome::Answered)
            .unwrap_or_else(|fault| {
                let message =
                    format!("stdout is not one JSON value ({fault}); send other output to stderr");
                Outcome::failed(NodeError::Malformed, message)
            })
    }
}

impl OutputParser for ScriptOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn on_line(&mut self, stream: Stream, line: String, said: &mut Vec<LogLine>) {
        match stream {
            Stream::Stdout if self.stdout.len() > MAX_ANSWER_BYTES => {}
            Stream::Stdout => self.stdout.extend([&line, "\n"]),
            Stream::Stderr => {
                self.last_stderr.clone_from(&line);
                said.push(LogLine::new(Level::Info, line));
            }
        }
    }
}
