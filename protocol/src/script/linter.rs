//! Finds a linter's script in which one program's findings could keep another from running.
//!
//! Old findings are allowed, so a linter that fails is not rejected for that. If the script then
//! stops, or a later status replaces the failure, new findings of the next linter are never seen.

use shuck_ast::{BinaryOp, Command, CompoundCommand, Stmt, StmtSeq};

use super::Problem;
use super::syntax::{self, Chain, Choice, Loop};
use crate::constraints::Linter;

/// Commands that prepare for a linter, and print no findings.
const SETUP: [&str; 19] = [
    "", ".", ":", "cd", "cp", "echo", "ln", "mkdir", "popd", "printf", "pushd", "rm", "set",
    "shopt", "source", "touch", "trap", "true", "unset",
];
const SHELLS: [&str; 4] = ["bash", "dash", "sh", "zsh"];
const HIDDEN: &str = "findings of an earlier command, even old ones, would keep this one from \
    running; give each linter an entry of its own, and add `|| exit 99` to a command that only \
    prepares for it";
const REPEATED: &str = "findings in one round of the loop, even old ones, would end the loop; \
    give the linter all its files at once, or give each run of it an entry of its own";
const BACKGROUND: &str = "a linter in the background could fail unnoticed; remove the `&`";

struct Walker<'a> {
    script: &'a str,
    /// The statuses that mean "there are findings".
    exit_codes: &'a [u8],
}

pub fn check(linter: &Linter) -> Result<(), Problem> {
    let words: Vec<_> = linter.command.iter().map(ToString::to_string).collect();
    check_shell_command(
        &words[0],
        &words[1..],
        linter.exit_codes.as_deref().unwrap_or(&[1]),
    )
}

/// Checks the script of a command such as `sh -c SCRIPT`.
fn check_shell_command(
    program: &str,
    arguments: &[String],
    exit_codes: &[u8],
) -> Result<(), Problem> {
    let is_shell = SHELLS.contains(&program.rsplit('/').next().unwrap_or(program));
    let mut after_flag = arguments
        .iter()
        .skip_while(|word| !syntax::is_short_flag(word, 'c'));
    match after_flag
        .find(|word| !word.starts_with('-'))
        .filter(|_| is_shell)
    {
        Some(script) => {
            let walker = Walker { script, exit_codes };
            syntax::parse(script, |body| walker.sequence(body, false))?.map(drop)
        }
        None => Ok(()),
    }
}

// Each method takes whether a linter may have failed before the construct, and returns the same for
// after it.
impl Walker<'_> {
    fn sequence(&self, sequence: &StmtSeq, after_linter: bool) -> Result<bool, Problem> {
        sequence
            .iter()
            .try_fold(after_linter, |after_linter, statement| {
                let after_linter = self.statement(statement, after_linter)?;
                if after_linter && syntax::is_background(statement) {
                    return Err(self.problem(statement, BACKGROUND));
                }
                Ok(after_linter)
            })
    }

    fn statement(&self, statement: &Stmt, after_linter: bool) -> Result<bool, Problem> {
        match &statement.command {
            Command::Binary(link) if syntax::is_pipe(link) => {
                let mut operands = Chain::new(link).operands.into_iter();
                operands.try_fold(after_linter, |has_linter, operand| {
                    Ok(self.statement(operand, after_linter)? || has_linter)
                })
            }
            Command::Binary(link) => {
                let Chain { operands, links } = Chain::new(link);
                let first = self.statement(operands[0], after_linter)?;
                links.iter().try_fold(first, |state, link| {
                    let is_handled = link.op == BinaryOp::Or && self.hides_nothing(&link.right);
                    if is_handled {
                        Ok(after_linter)
                    } else {
                        self.statement(&link.right, state)
                    }
                })
            }
            Command::Compound(compound) => self.compound(compound, statement, after_linter),
            Command::Function(function) => {
                self.statement(&function.body, false).map(|_| after_linter)
            }
            _ => {
                let (name, arguments) = syntax::words(statement, self.script);
                if SETUP.contains(&&*name) || syntax::is_test(statement, self.script) {
                    return Ok(after_linter);
                }
                if after_linter {
                    return Err(self.problem(statement, HIDDEN));
                }
                check_shell_command(&name, &arguments, self.exit_codes)
                    .map_err(|inner| self.problem(statement, &inner.message))?;
                Ok(true)
            }
        }
    }

    /// Whether the command after `||` lets the script go on, or makes it end as a crash.
    fn hides_nothing(&self, handler: &Stmt) -> bool {
        let is_crash = |status| status != 0 && !self.exit_codes.contains(&status);
        let is_simple = matches!(handler.command, Command::Simple(_));
        syntax::final_status(handler, self.script).is_some_and(is_crash)
            || is_simple
                && matches!(
                    &*syntax::words(handler, self.script).0,
                    "" | ":" | "echo" | "true"
                )
    }

    fn compound(
        &self,
        command: &CompoundCommand,
        statement: &Stmt,
        after_linter: bool,
    ) -> Result<bool, Problem> {
        if let Some(Choice {
            conditions,
            branches,
        }) = Choice::of(command)
        {
            let mut conditions = conditions.into_iter();
            let before =
                conditions.try_fold(after_linter, |state, next| self.sequence(next, state))?;
            let mut branches = branches.into_iter();
            return branches.try_fold(before, |state, next| {
                Ok(self.sequence(next, before)? || state)
            });
        }
        if let Some(Loop { body, .. }) = Loop::of(command) {
            let body_runs_linter = self.sequence(body, false)?;
            if body_runs_linter {
                return Err(self.problem(statement, REPEATED));
            }
            return Ok(after_linter);
        }
        match command {
            CompoundCommand::BraceGroup(body) | CompoundCommand::Subshell(body) => {
                self.sequence(body, after_linter)
            }
            CompoundCommand::Time(timed) => {
                timed.command.as_ref().map_or(Ok(after_linter), |inner| {
                    self.statement(inner, after_linter)
                })
            }
            _ => Ok(after_linter),
        }
    }

    fn problem(&self, statement: &Stmt, message: &str) -> Problem {
        Problem::new(self.script, syntax::start(statement), message)
    }
}
