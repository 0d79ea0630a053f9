//! Adds checks to a script at the places where `bash -e` goes on after a failure.
//!
//! Those are `a && b` and `! a` before another command, anything inside a function or group whose
//! status is tested, and a substitution whose status is not assigned. A check is a statement that
//! reads `$?`, placed before the next one. Appending `|| exit` would turn `-e` off for its left
//! side.

use std::ops::Range;

use shuck_ast::{BinaryCommand, BinaryOp, Command, CompoundCommand, Stmt, StmtSeq};

use super::syntax::{self, Chain, Choice, Loop, start};
use super::uses::Uses;
use super::{Problem, Purpose, traps};

const AMBIGUOUS: &str = "the part before `&&` could be a condition or a check that must pass; \
    write `if A; then B; fi` for a condition, or put each check on a line of its own";
const TESTED_GROUP: &str = "bash would go on after this command failed, because it is in a group \
    or loop whose status is tested; put that group or loop in `( )`";
const BACKGROUND: &str = "a failure in the background would go unnoticed; write `pid=$!` after it \
    and later `wait $pid` or `kill $pid` (a bare `wait` discards failures), or end it with \
    `|| true &`";
const WAIT_FOR_MANY: &str =
    "`wait` reports only the last of its jobs; wait for each one separately";
const NO_PIPEFAIL: &str = "without `pipefail`, a failure before `|` would go unnoticed; write \
    `(A || true) | B` where `A` may fail";
const UNSUPPORTED: &str = "a failure here cannot be detected; write it more simply, or put the \
    script in a file and run that";

pub struct Rewritten {
    pub script: String,
    /// The first reason why a gate cannot rely on the rewritten script.
    pub problem: Option<Problem>,
}

/// What must happen when a command fails and more commands would follow it.
#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    Exit,
    /// Leave a substitution with a status that cannot be taken for a search that found nothing.
    Abort,
    Return,
    /// The command is in a condition or before `||`, which bash has no way to leave early.
    Tested,
    /// The author has said that it may fail.
    Ignore,
}

#[derive(Clone, Copy)]
struct Context {
    on_failure: OnFailure,
    /// Whether `-e` is sure to be in effect.
    has_errexit: bool,
    /// Whether the status of the last statement is lost unless a check follows it.
    drops_status: bool,
}

/// What the author means by `a && b` when its status is dropped.
#[derive(PartialEq)]
enum Intent {
    BothMustPass,
    Condition,
    Unclear,
}

struct Rewriter<'a> {
    script: &'a str,
    purpose: Purpose,
    /// Each replaces a range of the script, which is usually empty.
    edits: Vec<(Range<usize>, String)>,
    problem: Option<Problem>,
    uses: Uses<'a>,
    /// Whether `set +e` is in effect in a step, where it means that any command may fail.
    is_lenient: bool,
}

pub fn rewrite(script: &str, purpose: Purpose) -> Rewritten {
    syntax::parse(script, |body| rewrite_statements(script, body, purpose)).unwrap_or_else(
        |problem| Rewritten {
            script: script.into(),
            problem: Some(problem),
        },
    )
}

fn rewrite_statements(script: &str, body: &StmtSeq, purpose: Purpose) -> Rewritten {
    let mut rewriter = Rewriter {
        script,
        purpose,
        edits: Vec::new(),
        problem: None,
        uses: Uses::of(script, body),
        is_lenient: false,
    };
    let top = Context {
        on_failure: OnFailure::Exit,
        // In a gate, `set +e` only lets the script read a status. Any other failure still counts.
        has_errexit: !(purpose == Purpose::Gate && rewriter.uses.disables_errexit),
        drops_status: false,
    };
    rewriter.sequence(body, top);
    rewriter.finish()
}

impl Context {
    /// The context of a construct whose status is used, unless its failures are ignored.
    fn inner(self, on_failure: OnFailure, has_errexit: bool) -> Self {
        let on_failure = if self.is_ignored() {
            OnFailure::Ignore
        } else {
            on_failure
        };
        Self {
            on_failure,
            has_errexit,
            drops_status: false,
        }
    }

    fn tested(self) -> Self {
        self.inner(OnFailure::Tested, false)
    }

    fn ignored(self) -> Self {
        self.inner(OnFailure::Ignore, false)
    }

    fn in_subshell(self) -> Self {
        let is_abort = self.on_failure == OnFailure::Abort;
        self.inner(
            if is_abort {
                OnFailure::Abort
            } else {
                OnFailure::Exit
            },
            self.has_errexit,
        )
    }

    fn is_ignored(self) -> bool {
        self.on_failure == OnFailure::Ignore
    }
}

// The methods that return a `bool` say whether the construct can fail without ending the script.
impl Rewriter<'_> {
    fn sequence(&mut self, sequence: &StmtSeq, outer: Context) -> bool {
        let mut needs_check = false;
        for (index, statement) in sequence.iter().enumerate() {
            let next = sequence.stmts.get(index + 1);
            let mut context = if self.is_lenient {
                outer.ignored()
            } else {
                outer
            };
            if syntax::is_background(statement) {
                self.background(statement, next, context);
                needs_check = false;
                continue;
            }
            let is_read = next.is_some_and(|next| self.uses.handles_status(next));
            context.drops_status = next.map_or(outer.drops_status, |_| !is_read);
            needs_check = self.statement(statement, context) && !context.is_ignored();
            if let Some(next) = next.filter(|_| needs_check && !is_read) {
                self.add_check(statement, next, context);
            }
        }
        needs_check
    }

    /// Walks a sequence whose `set +e` does not outlast it.
    fn scope(&mut self, sequence: &StmtSeq, context: Context) {
        let was_lenient = self.is_lenient;
        self.sequence(sequence, context);
        self.is_lenient = was_lenient;
    }

    fn statement(&mut self, statement: &Stmt, context: Context) -> bool {
        let context = if statement.negated {
            context.tested()
        } else {
            context
        };
        let assigns_status = self.substitutions(statement, context);
        let needs_check = match &statement.command {
            Command::Binary(link) if syntax::is_pipe(link) => {
                for operand in Chain::new(link).operands {
                    self.statement(operand, context.in_subshell());
                }
                !context.has_errexit
            }
            Command::Binary(link) => self.and_or_list(link, context),
            // Some versions of bash go on when a compound command's redirection fails.
            Command::Compound(compound) => {
                self.compound(compound, start(statement), context)
                    || !statement.redirects.is_empty()
            }
            Command::Function(function) => {
                // It may be called as a condition, which turns `-e` off inside it.
                let was_lenient = self.is_lenient;
                self.statement(&function.body, context.inner(OnFailure::Return, false));
                self.is_lenient = was_lenient;
                false
            }
            Command::Simple(_) => {
                (self.simple(statement) || assigns_status) && !context.has_errexit
            }
            Command::Builtin(_) | Command::Decl(_) | Command::AnonymousFunction(_) => false,
        };
        needs_check || statement.negated
    }

    /// Notes what `set`, `trap` and `wait` do, and returns whether the command can fail.
    fn simple(&mut self, statement: &Stmt) -> bool {
        let (name, arguments) = syntax::words(statement, self.script);
        match &*name {
            "set" if self.purpose == Purpose::Step => {
                if let Some(has_errexit) = syntax::errexit_change(&name, &arguments) {
                    self.is_lenient = !has_errexit;
                }
            }
            "set" => {
                let disables_pipefail =
                    |pair: &[String]| pair[0].starts_with('+') && pair[1] == "pipefail";
                if arguments.windows(2).any(disables_pipefail) {
                    self.refuse(start(statement), NO_PIPEFAIL);
                }
            }
            "trap" => {
                if let Some(problem) = traps::problem(&arguments, &self.uses.functions) {
                    self.refuse(start(statement), problem);
                }
            }
            "wait" => {
                let mut jobs = arguments.iter().filter(|word| !word.starts_with('-'));
                let first = jobs.next();

                let is_list =
                    |word: &String| ["[@]", "[*]", "$("].iter().any(|list| word.contains(list));
                if jobs.next().is_some() || first.is_some_and(is_list) {
                    self.refuse(start(statement), WAIT_FOR_MANY);
                }
            }
            _ => {}
        }
        !matches!(&*name, "" | ":" | "true" | "echo" | "printf")
    }

    fn compound(&mut self, command: &CompoundCommand, offset: usize, context: Context) -> bool {
        if let Some(Choice {
            conditions,
            branches,
        }) = Choice::of(command)
        {
            for condition in conditions {
                self.sequence(condition, context.tested());
            }
            let mut needs_check = false;
            for branch in branches {
                needs_check |= self.sequence(branch, context);
            }
            return needs_check;
        }
        if let Some(Loop {
            condition,
            body,
            done,
        }) = Loop::of(command)
        {
            if let Some(condition) = condition {
                self.sequence(condition, context.tested());
            }
            let needs_check = self.sequence(
                body,
                Context {
                    drops_status: true,
                    ..context
                },
            );
            match (body.last().filter(|_| needs_check), done) {
                (Some(last), Some(done)) => {
                    self.check_iteration(last, done.start.offset(), context)
                }
                (Some(last), None) => self.refuse(start(last), UNSUPPORTED),
                (None, _) => {}
            }
            return false;
        }
        match command {
            CompoundCommand::BraceGroup(body) => self.sequence(body, context),
            CompoundCommand::Subshell(body) => {
                self.scope(body, context.in_subshell());
                !context.has_errexit
            }
            CompoundCommand::Time(timed) => timed
                .command
                .as_ref()
                .is_some_and(|inner| self.statement(inner, context)),
            // Before version 4.1, which macOS lacks, `-e` does not apply to these.
            CompoundCommand::Conditional(_) | CompoundCommand::Arithmetic(_) => true,
            _ => {
                self.refuse(offset, UNSUPPORTED);
                false
            }
        }
    }

    fn and_or_list(&mut self, last: &BinaryCommand, context: Context) -> bool {
        let chain = Chain::new(last);
        let leading = &chain.operands[..chain.links.len()];
        let is_dropped = last.op == BinaryOp::And && context.drops_status && !context.is_ignored();
        let intent = if is_dropped {
            self.intent(leading, &last.right)
        } else {
            Intent::BothMustPass
        };
        let is_condition = match (intent, self.purpose) {
            (Intent::BothMustPass, _) => false,
            (Intent::Condition, _) | (Intent::Unclear, Purpose::Step) => true,
            (Intent::Unclear, Purpose::Gate) => {
                self.refuse(start(leading[0]), AMBIGUOUS);
                false
            }
        };
        if is_condition {
            self.negate_condition(leading[0], last);
        }
        for (index, operand) in leading.iter().enumerate() {
            let context = match chain.handler_of(index) {
                Some(handler) if syntax::is_true(handler, self.script) => context.ignored(),
                None if !is_condition => context.inner(context.on_failure, false),
                _ => context.tested(),
            };
            self.statement(operand, context);
        }
        self.statement(&last.right, context) || last.op == BinaryOp::And && !is_condition
    }

    /// Rewrites `a && b` as `! { a; } || b`, which succeeds when `a` is false, so that a later
    /// check does not take that for a failure.
    fn negate_condition(&mut self, first: &Stmt, last: &BinaryCommand) {
        let Some(offset) = syntax::insertion_point(first, self.script) else {
            return self.refuse(start(first), UNSUPPORTED);
        };
        self.insert(offset, "! { ".into());
        let operator = last.op_span.start.offset();
        self.edits
            .push((operator..operator + "&&".len(), "; } ||".into()));
    }

    fn intent(&self, leading: &[&Stmt], last: &Stmt) -> Intent {
        let is_predicate = |statement: &&Stmt| syntax::is_predicate(statement, self.script);
        if syntax::final_jump(last).is_some() {
            // `a && exit 1` says that `a` must fail.
            let is_negative_check = leading.len() == 1
                && syntax::final_status(last, self.script).is_some_and(|status| status != 0);
            let is_clear = is_negative_check || leading.iter().all(is_predicate);
            return if is_clear {
                Intent::Condition
            } else {
                Intent::Unclear
            };
        }
        if is_predicate(&leading[0]) && !is_predicate(&last) {
            Intent::Unclear
        } else {
            Intent::BothMustPass
        }
    }

    fn background(&mut self, job: &Stmt, next: Option<&Stmt>, context: Context) {
        let may_fail = matches!(&job.command, Command::Binary(link)
            if link.op == BinaryOp::Or && syntax::is_true(&link.right, self.script));
        // A hook's job outlives its script, so it must not signal that script's process id.
        if may_fail || context.is_ignored() || self.purpose == Purpose::Step {
            return;
        }
        if !next.is_some_and(|next| self.uses.handles_job(next)) {
            self.refuse(start(job), BACKGROUND);
        }
        self.statement(job, context.in_subshell());
    }

    /// Checks the substitutions in a statement's words. Returns whether one gives it its status.
    fn substitutions(&mut self, statement: &Stmt, context: Context) -> bool {
        let substitutions = syntax::substitutions(statement);
        let only_assigns = syntax::words(statement, self.script).0.is_empty();
        let is_test = syntax::is_test(statement, self.script);
        let is_condition = is_test || context.on_failure == OnFailure::Tested;
        let mut assigns_status = false;
        for (index, substitution) in substitutions.iter().enumerate() {
            let body = substitution.body;
            if only_assigns && substitution.is_assigned && index + 1 == substitutions.len() {
                self.scope(body, context.inner(OnFailure::Exit, false));
                assigns_status = true;
                continue;
            }
            // `[ -z "$(ls x 2>/dev/null)" ]` expects its command to fail.
            let expects_failure = is_test && syntax::text(body.span, self.script).contains("2>");
            let is_exempt = expects_failure || is_condition && self.purpose == Purpose::Step;
            if !is_exempt && !context.is_ignored() {
                self.report_failure_of(body);
                self.scope(body, context.inner(OnFailure::Abort, false));
            }
        }
        assigns_status
    }

    /// Makes a substitution end the script if it fails. It runs in a subshell whose status bash
    /// discards, so it can do that only with a signal.
    fn report_failure_of(&mut self, body: &StmtSeq) {
        let (Some(first), Some(last)) = (body.first(), body.last()) else {
            return;
        };
        let (before, code) = self
            .script
            .split_at_checked(start(first))
            .unwrap_or_default();
        // `$(< file)` has its meaning only when it stands alone.
        if code.starts_with('<') {
            return;
        }
        if !before
            .trim_end_matches([' ', '\t', '\\'])
            .ends_with(['(', '`', '\n'])
        {
            return self.refuse(start(first), UNSUPPORTED);
        }
        // 141 is the status of a writer whose reader, such as `head`, has read enough.
        let allowed = if syntax::is_predicate(last, self.script) {
            "0|1|141"
        } else {
            "0|141"
        };
        let line = first.span.line();
        let trap = format!(
            "trap 'case $? in ({allowed}) ;; (*) echo a substitution on line {line} of the script \
             failed >&2; kill -s USR1 $$;; esac' EXIT; "
        );
        self.insert(start(first), trap);
    }

    /// Adds a check of a loop's last statement before its `done`, which may follow `fi` or `}`
    /// directly.
    fn check_iteration(&mut self, last: &Stmt, done: usize, context: Context) {
        let separator = if self.follows_separator(done) {
            ""
        } else {
            "; "
        };
        if let Some(check) = self.check_of(last, context) {
            self.insert(done, format!("{separator}{check}"));
        }
    }

    fn add_check(&mut self, statement: &Stmt, next: &Stmt, context: Context) {
        let Some(check) = self.check_of(statement, context) else {
            return;
        };
        match syntax::insertion_point(next, self.script) {
            Some(offset) if self.follows_separator(offset) => self.insert(offset, check),
            _ => self.refuse(start(statement), UNSUPPORTED),
        }
    }

    fn check_of(&mut self, statement: &Stmt, context: Context) -> Option<String> {
        let leave = match context.on_failure {
            OnFailure::Exit => "exit $zeroshot_status",
            OnFailure::Abort => "exit 125",
            OnFailure::Return => "return $zeroshot_status",
            OnFailure::Ignore => return None,
            OnFailure::Tested => {
                self.refuse(start(statement), TESTED_GROUP);
                return None;
            }
        };
        let line = statement.span.line();
        Some(format!(
            "case $? in (0) ;; (*) zeroshot_status=$?; echo line {line} of the script failed >&2; \
             {leave};; esac; "
        ))
    }

    fn follows_separator(&self, offset: usize) -> bool {
        let before = self.script.get(..offset).unwrap_or_default();
        before.trim_end_matches([' ', '\t']).ends_with([';', '\n'])
    }

    fn insert(&mut self, offset: usize, text: String) {
        self.edits.push((offset..offset, text));
    }

    fn refuse(&mut self, offset: usize, message: &str) {
        self.problem
            .get_or_insert_with(|| Problem::new(self.script, offset, message));
    }

    fn finish(mut self) -> Rewritten {
        // The sort is stable, so edits at one place stay in the order in which they were made.
        self.edits.sort_by_key(|(range, _)| range.start);
        let mut script = String::new();
        let mut copied = 0;
        for (range, text) in std::mem::take(&mut self.edits) {
            match self
                .script
                .get(copied..range.start)
                .zip(self.script.get(range.clone()))
            {
                Some((unchanged, "" | "&&")) => script.extend([unchanged, &text]),
                _ => {
                    self.refuse(range.start, UNSUPPORTED);
                    return Rewritten {
                        script: self.script.into(),
                        problem: self.problem,
                    };
                }
            }
            copied = range.end;
        }
        Rewritten {
            script: script + &self.script[copied..],
            problem: self.problem,
        }
    }
}
