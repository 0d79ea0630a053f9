//! Follows an exit status (`$?`) or a job's process id (`$!`) through variables to the statements
//! that use it.
//!
//! A script handles a failure only if it acts on the status. Printing the status, or storing it in
//! a variable that nothing tests, loses the failure.

use std::collections::HashMap;

use shuck_ast::{Assignment, Command, CompoundCommand, DeclOperand, Stmt, StmtSeq};

use super::syntax::{self, Choice, Loop, start};

/// The name under which `$?` and `PIPESTATUS` are tracked.
const STATUS: &str = "?";
/// The name under which `$!` is tracked.
const JOB: &str = "!";

/// Every use of a variable in a script, in the order of the text.
pub struct Uses<'a> {
    script: &'a str,
    uses: Vec<Use<'a>>,
    /// The text of each function's body, by its name.
    pub functions: HashMap<String, &'a str>,
    /// Whether the script has a `set +e` anywhere, which may stay in effect for any later command.
    pub disables_errexit: bool,
}

/// One statement, or one assignment in it, and the variables that it reads.
struct Use<'a> {
    offset: usize,
    position: Position,
    reads: Vec<&'a str>,
    action: Action,
}

#[derive(Clone, Copy, Default)]
struct Position {
    /// Where the enclosing list of statements starts.
    sequence: usize,
    /// Where the innermost enclosing loop ends.
    loop_end: Option<usize>,
    is_in_substitution: bool,
}

#[derive(PartialEq)]
enum Action {
    Assign {
        name: String,
        keeps_old_value: bool,
    },
    /// Tests a value, exits with it, or prints it as the result of a substitution.
    Decide,
    Wait,
    Kill,
    Call(String),
}

impl<'a> Uses<'a> {
    pub fn of(script: &'a str, body: &StmtSeq) -> Self {
        let mut uses = Self {
            script,
            uses: Vec::new(),
            functions: HashMap::new(),
            disables_errexit: false,
        };
        uses.add_sequence(body, Position::default());
        uses.uses.sort_by_key(|usage| usage.offset);
        uses
    }

    /// Returns true if `statement` reads the previous exit status, and the script acts on it.
    pub fn handles_status(&self, statement: &Stmt) -> bool {
        self.reaches(STATUS, statement, |action| match action {
            Action::Decide => true,
            Action::Call(name) => self.functions.contains_key(name),
            _ => false,
        })
    }

    /// Returns true if `statement` reads a job's process id, and the script waits for that job.
    ///
    /// Killing the job counts too, unless a `wait` for all jobs could discard its status first.
    pub fn handles_job(&self, statement: &Stmt) -> bool {
        let waits_for_all = |usage: &Use| usage.action == Action::Wait && usage.reads.is_empty();
        let may_kill = !self.uses.iter().any(waits_for_all);
        self.reaches(JOB, statement, |action| match action {
            Action::Wait => true,
            Action::Kill => may_kill,
            _ => false,
        })
    }

    /// Returns true if the value of `source` at the start of `statement` gets to a wanted action.
    fn reaches(&self, source: &str, statement: &Stmt, is_wanted: impl Fn(&Action) -> bool) -> bool {
        let index = self
            .uses
            .partition_point(|usage| usage.offset < start(statement));
        let (earlier, later) = self.uses.split_at(index);
        let Some(first) = later.first() else {
            return false;
        };
        // Each variable that holds the value, with the offset at which its loop overwrites it.
        let mut holders: Vec<(&str, Option<usize>)> = Vec::new();
        // Earlier statements can run later, as functions, traps or the next round of a loop.
        for usage in later.iter().chain(earlier) {
            holders.retain(|(_, loop_end)| loop_end.is_none_or(|end| usage.offset < end));
            let is_first = usage.offset == first.offset;
            if holders.is_empty() && !is_first {
                return false;
            }
            let has_value = is_first && usage.reads.contains(&source)
                || holders.iter().any(|(name, _)| usage.reads.contains(name));
            match &usage.action {
                action if has_value && is_wanted(action) => return true,
                Action::Assign {
                    name,
                    keeps_old_value,
                } if has_value => {
                    holders.push((name, usage.position.loop_end.filter(|_| !keeps_old_value)));
                }
                Action::Assign {
                    name,
                    keeps_old_value: false,
                } if usage.position.sequence == first.position.sequence => {
                    holders.retain(|(holder, _)| holder != name);
                }
                _ => {}
            }
        }
        false
    }

    fn add_sequence(&mut self, sequence: &StmtSeq, outer: Position) {
        let position = Position {
            sequence: sequence.first().map_or(0, start),
            ..outer
        };
        for statement in sequence.iter() {
            self.add_statement(statement, position);
        }
    }

    fn add_statement(&mut self, statement: &Stmt, position: Position) {
        let offset = start(statement);
        let text = syntax::text(statement.span, self.script);
        match &statement.command {
            Command::Binary(link) => {
                for operand in syntax::Chain::new(link).operands {
                    self.add_statement(operand, position);
                }
            }
            Command::Compound(compound) => self.add_compound(compound, statement, position),
            Command::Function(function) => {
                let body = syntax::text(function.body.span, self.script);
                for name in function.static_names() {
                    self.functions.insert(name.to_string(), body);
                }
                self.add(offset, position, "", Action::Call(String::new()));
                self.add_statement(&function.body, position);
            }
            Command::Simple(simple) => {
                for assignment in &simple.assignments {
                    self.add_assignment(assignment, offset, position);
                }
                let action = self.action_of(statement, position);
                self.add(offset, position, text, action);
            }
            Command::Decl(declaration) => {
                self.add(offset, position, "", Action::Call(String::new()));
                for operand in &declaration.operands {
                    if let DeclOperand::Assignment(assignment) = operand {
                        self.add_assignment(assignment, offset, position);
                    }
                }
            }
            Command::Builtin(_) => self.add(offset, position, text, Action::Decide),
            Command::AnonymousFunction(_) => {}
        }
        for substitution in syntax::substitutions(statement) {
            let inner = Position {
                is_in_substitution: true,
                ..position
            };
            self.add_sequence(substitution.body, inner);
        }
    }

    fn action_of(&mut self, statement: &Stmt, position: Position) -> Action {
        let (name, arguments) = syntax::words(statement, self.script);
        let prints_result = position.is_in_substitution && statement.redirects.is_empty();
        match &*name {
            "[" | "test" => Action::Decide,
            "echo" | "printf" if prints_result => Action::Decide,
            "wait" => Action::Wait,
            // `kill -0` only asks whether the process exists.
            "kill" if !arguments.iter().any(|word| word == "-0") => Action::Kill,
            // The text of a trap is not parsed.
            "trap" if arguments.iter().any(|word| word.contains("kill ")) => Action::Kill,
            _ => {
                self.disables_errexit |= syntax::errexit_change(&name, &arguments) == Some(false);
                Action::Call(name)
            }
        }
    }

    fn add_compound(&mut self, command: &CompoundCommand, statement: &Stmt, position: Position) {
        let offset = start(statement);
        match command {
            CompoundCommand::BraceGroup(body) | CompoundCommand::Subshell(body) => {
                self.add_sequence(body, position);
            }
            CompoundCommand::Time(timed) => {
                if let Some(inner) = &timed.command {
                    self.add_statement(inner, position);
                }
            }
            CompoundCommand::Conditional(_) | CompoundCommand::Arithmetic(_) => {
                let text = syntax::text(statement.span, self.script);
                self.add(offset, position, text, Action::Decide);
            }
            CompoundCommand::Case(case) => {
                let text = syntax::text(case.word.span, self.script);
                self.add(offset, position, text, Action::Decide);
            }
            CompoundCommand::For(each) => {
                let name = each.targets.iter().find_map(|target| target.name.as_ref());
                for word in each.words.iter().flatten() {
                    let action = Action::Assign {
                        name: name.map(ToString::to_string).unwrap_or_default(),
                        keeps_old_value: true,
                    };
                    let text = syntax::text(word.span, self.script);
                    self.add(offset, position, text, action);
                }
            }
            _ => {}
        }
        if let Some(choice) = Choice::of(command) {
            for sequence in choice.conditions.into_iter().chain(choice.branches) {
                self.add_sequence(sequence, position);
            }
        }
        if let Some(repeated) = Loop::of(command) {
            let inner = Position {
                loop_end: repeated.done.map(|done| done.start.offset()),
                ..position
            };
            for sequence in repeated.condition.into_iter().chain([repeated.body]) {
                self.add_sequence(sequence, inner);
            }
        }
    }

    fn add_assignment(&mut self, assignment: &Assignment, offset: usize, position: Position) {
        let text = syntax::text(assignment.span, self.script);
        let value = text.split_once('=').map_or("", |(_, value)| value);
        let name = assignment.target.name.to_string();
        let keeps_old_value = assignment.append
            || assignment.target.subscript.is_some()
            || variables_in(value).contains(&&*name);
        let action = Action::Assign {
            name,
            keeps_old_value,
        };
        self.add(offset, position, value, action);
    }

    fn add(&mut self, offset: usize, position: Position, text: &'a str, action: Action) {
        self.uses.push(Use {
            offset,
            position,
            reads: variables_in(text),
            action,
        });
    }
}

/// Returns the names of the variables that a piece of shell code reads.
fn variables_in(code: &str) -> Vec<&str> {
    let is_separator = |next: char| !next.is_ascii_alphanumeric() && next != '_';
    let mut names: Vec<_> = code
        .split('$')
        .skip(1)
        .filter_map(|rest| match rest.as_bytes() {
            [b'?', ..] | [b'{', b'?', ..] => Some(STATUS),
            [b'!', ..] | [b'{', b'!', b'}', ..] => Some(JOB),
            _ => rest.trim_start_matches('{').split(is_separator).next(),
        })
        .collect();
    // Arithmetic reads variables without a `$`.
    if code.contains("((") || code.starts_with("[[") {
        names.extend(code.split(is_separator));
    }
    if names.contains(&"PIPESTATUS") {
        names.push(STATUS);
    }
    names.retain(|name| !name.is_empty());
    names
}
