//! Parses a bash script, and answers questions about its statements.

use shuck_ast::{
    ArrayElem, Assignment, AssignmentValue, BinaryCommand, BinaryOp, BourneParameterExpansion,
    BuiltinCommand, Command, CompoundCommand, ConditionalExpr, DeclOperand, HeredocBodyPart,
    ParameterExpansion, PatternPart, RedirectTarget, Span, Stmt, StmtSeq, StmtTerminator, Word,
    WordPart, WordPartNode,
};
use shuck_parser::parser::Parser;
use shuck_parser::{ShellDialect, ShellProfile};

use super::Problem;

const MAX_DEPTH: usize = 24;
const MAX_PARSER_STEPS: usize = 30_000;
/// The parser nests at each of these words, and does not count that against `MAX_DEPTH`.
const PREFIX_KEYWORDS: [&str; 2] = ["time", "coproc"];
const MAX_PREFIX_KEYWORDS: usize = 200;
/// Only the pages that are used take memory.
const STACK_BYTES: usize = 256 << 20;

/// Commands whose status 1 is the answer "no", and no error.
const TESTS: [&str; 5] = ["[", "test", "hash", "type", "which"];
const SEARCHES: [&str; 5] = ["egrep", "fgrep", "grep", "pgrep", "rg"];

/// Parses the script, and calls `visit` with its statements. Both recurse, so they run on a thread
/// whose stack fits the limits above.
pub fn parse<T: Send>(
    script: &str,
    visit: impl FnOnce(&StmtSeq) -> T + Send,
) -> Result<T, Problem> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(STACK_BYTES);
        let parser = parser.spawn_scoped(scope, || statements(script).map(|body| visit(&body)));
        let parser = parser.map_err(|error| unreadable(script, 0, &error.to_string()))?;
        parser
            .join()
            .unwrap_or_else(|_| Err(unreadable(script, 0, "the parser failed")))
    })
}

fn statements(script: &str) -> Result<StmtSeq, Problem> {
    let unquoted = script.replace("\\\n", "").replace(['\\', '\'', '"'], "");
    let words = unquoted.split(|next: char| !next.is_ascii_alphanumeric());
    if words.filter(|word| PREFIX_KEYWORDS.contains(word)).count() > MAX_PREFIX_KEYWORDS {
        return Err(unreadable(
            script,
            0,
            "it uses `time` or `coproc` too often",
        ));
    }
    // The positions of what an alias expands to are not those of the script.
    if unquoted.contains("expand_aliases") {
        return Err(unreadable(script, 0, "it turns aliases on"));
    }
    let bash = ShellProfile::native(ShellDialect::Bash);
    let parsed = Parser::with_limits_and_profile(script, MAX_DEPTH, MAX_PARSER_STEPS, bash).parse();
    if parsed.is_ok() {
        return Ok(parsed.file.body);
    }
    let shuck_parser::Error::Parse { message, line, .. } = parsed.strict_error();
    let lines_before = script
        .trim_end()
        .split_inclusive('\n')
        .take(line.saturating_sub(1));
    let offset = lines_before
        .filter(|line| line.ends_with('\n'))
        .map(str::len)
        .sum();
    Err(unreadable(script, offset, &message))
}

fn unreadable(script: &str, offset: usize, cause: &str) -> Problem {
    let message = format!(
        "it cannot be read as bash ({cause}); correct it, or put it in a file and run that"
    );
    Problem::new(script, offset, message)
}

/// Returns where the parser says that a statement starts. For a group, that is after its bracket.
/// The parser's end positions can include the following token.
pub fn start(statement: &Stmt) -> usize {
    statement.span.start.offset()
}

/// Returns the offset at which text can be inserted before a statement. If the statement opens with
/// a group, that is the group's bracket. Returns `None` if the bracket cannot be found.
pub fn insertion_point(statement: &Stmt, script: &str) -> Option<usize> {
    let mut first = statement;
    while let Command::Binary(link) = &first.command
        && !first.negated
    {
        first = &link.left;
    }
    let bracket = match &first.command {
        Command::Compound(CompoundCommand::Subshell(_)) if !first.negated => '(',
        Command::Compound(CompoundCommand::BraceGroup(_)) if !first.negated => '{',
        _ => return Some(start(statement)),
    };
    // Only blanks and comments can lie between the bracket and the group's first statement.
    let mut before = script.get(..start(first))?.trim_end_matches([' ', '\t']);
    while let Some(earlier_lines) = before.strip_suffix('\n') {
        let line_start = earlier_lines.rfind('\n').map_or(0, |newline| newline + 1);
        let code = without_comment(&earlier_lines[line_start..]);
        before = script[..line_start + code.len()].trim_end_matches([' ', '\t', '\\']);
    }
    before.strip_suffix(bracket).map(str::len)
}

/// Cuts a line at the first `#` that starts a word. It does not recognize quotes.
fn without_comment(line: &str) -> &str {
    let mut hashes = line.match_indices('#').map(|(index, _)| &line[..index]);
    let code = hashes.find(|code| code.is_empty() || code.ends_with([' ', '\t', '(']));
    code.unwrap_or(line)
}

pub fn text(span: Span, script: &str) -> &str {
    script
        .get(span.start.offset()..span.end.offset())
        .unwrap_or_default()
}

/// The operands of a list with `&&` and `||`, or of a pipeline.
pub struct Chain<'a> {
    pub operands: Vec<&'a Stmt>,
    /// Each joins the operand with the same index to the next.
    pub links: Vec<&'a BinaryCommand>,
}

impl<'a> Chain<'a> {
    pub fn new(last: &'a BinaryCommand) -> Self {
        let mut links = vec![last];
        let mut first = &*last.left;
        while let Command::Binary(link) = &first.command
            && is_pipe(link) == is_pipe(last)
        {
            links.push(link);
            first = &link.left;
        }
        links.reverse();
        let operands = [first]
            .into_iter()
            .chain(links.iter().map(|link| &*link.right))
            .collect();
        Self { operands, links }
    }

    /// The operand after `||` that runs if this one fails.
    pub fn handler_of(&self, index: usize) -> Option<&'a Stmt> {
        self.links[index..]
            .iter()
            .find(|link| link.op == BinaryOp::Or)
            .map(|link| &*link.right)
    }
}

pub fn is_pipe(link: &BinaryCommand) -> bool {
    matches!(link.op, BinaryOp::Pipe | BinaryOp::PipeAll)
}

pub fn is_background(statement: &Stmt) -> bool {
    matches!(statement.terminator, Some(StmtTerminator::Background(_)))
}

/// The name and arguments of a simple command. A word that has an expansion is given as written.
/// The name is empty if the statement only assigns variables, or is no simple command.
pub fn words(statement: &Stmt, script: &str) -> (String, Vec<String>) {
    let Command::Simple(simple) = &statement.command else {
        return Default::default();
    };
    let value = |word: &Word| {
        word.try_static_text(script)
            .unwrap_or(text(word.span, script).into())
            .into_owned()
    };
    (value(&simple.name), simple.args.iter().map(value).collect())
}

/// Whether the statement is `true` or `:`.
pub fn is_true(statement: &Stmt, script: &str) -> bool {
    !statement.negated && matches!(&*words(statement, script).0, "true" | ":")
}

/// Whether the statement asks a question without printing findings, as `[ -f x ]` does.
pub fn is_test(statement: &Stmt, script: &str) -> bool {
    let (name, arguments) = words(statement, script);
    let has_flag = |flag| arguments.iter().any(|word| is_short_flag(word, flag));
    matches!(
        statement.command,
        Command::Compound(CompoundCommand::Conditional(_) | CompoundCommand::Arithmetic(_))
    ) || TESTS.contains(&&*name)
        || name == "command" && has_flag('v')
        || SEARCHES.contains(&&*name) && has_flag('q')
}

/// Whether the statement is a test or a search, or a pipeline with one.
pub fn is_predicate(statement: &Stmt, script: &str) -> bool {
    if let Command::Binary(link) = &statement.command {
        return Chain::new(link)
            .operands
            .iter()
            .any(|operand| is_predicate(operand, script));
    }
    let (name, arguments) = words(statement, script);
    is_test(statement, script)
        || SEARCHES.contains(&&*name)
        || name == "git" && arguments.first().is_some_and(|first| first == "grep")
}

/// Whether the word is a group of one-letter options, such as `-ec`, that has this one.
pub fn is_short_flag(word: &str, flag: char) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.contains(flag)
}

/// The `break`, `continue`, `return` or `exit` with which a statement ends.
pub fn final_jump(statement: &Stmt) -> Option<&BuiltinCommand> {
    match &statement.command {
        Command::Builtin(jump) => Some(jump),
        Command::Compound(CompoundCommand::BraceGroup(body)) => final_jump(body.last()?),
        _ => None,
    }
}

/// The status that a final `exit` or `return` gives as a number.
pub fn final_status(statement: &Stmt, script: &str) -> Option<u8> {
    let status = match final_jump(statement)? {
        BuiltinCommand::Exit(exit) => &exit.code,
        BuiltinCommand::Return(r#return) => &r#return.code,
        _ => return None,
    };
    status.as_ref()?.try_static_text(script)?.parse().ok()
}

/// Returns whether a command turns `-e` on or off, or `None` if it does neither.
pub fn errexit_change(name: &str, arguments: &[String]) -> Option<bool> {
    if name != "set" {
        return None;
    }
    let mut change = None;
    let mut words = arguments.iter().take_while(|word| *word != "--").peekable();
    while let Some(word) = words.next() {
        let is_named = word.ends_with('o') && words.peek().is_some_and(|next| *next == "errexit");
        if word.starts_with(['-', '+']) && (word.contains('e') || is_named) {
            change = Some(word.starts_with('-'));
        }
    }
    change
}

/// A `$(...)`, a pair of backticks or a `<(...)`.
pub struct Substitution<'a> {
    pub body: &'a StmtSeq,
    /// Whether it is in the value of a variable, and not in an argument or a redirection.
    pub is_assigned: bool,
}

/// The substitutions in a statement's own words, and not those of statements inside it.
pub fn substitutions(statement: &Stmt) -> Vec<Substitution<'_>> {
    let mut assigned = Bodies::default();
    let mut others = Bodies::default();
    match &statement.command {
        Command::Simple(simple) => {
            simple
                .assignments
                .iter()
                .for_each(|assignment| assigned.assignment(assignment));
            others.words([&simple.name].into_iter().chain(&simple.args));
        }
        Command::Decl(declaration) => {
            for operand in &declaration.operands {
                match operand {
                    DeclOperand::Assignment(assignment) => others.assignment(assignment),
                    DeclOperand::Flag(word) | DeclOperand::Dynamic(word) => others.words([word]),
                    DeclOperand::Name(_) => {}
                }
            }
        }
        Command::Builtin(BuiltinCommand::Exit(exit)) => others.words(&exit.code),
        Command::Builtin(BuiltinCommand::Return(r#return)) => others.words(&r#return.code),
        Command::Compound(CompoundCommand::For(each)) => others.words(each.words.iter().flatten()),
        Command::Compound(CompoundCommand::Case(case)) => others.words([&case.word]),
        Command::Compound(CompoundCommand::Conditional(test)) => others.test(&test.expression),
        _ => {}
    }
    for redirect in &statement.redirects {
        match &redirect.target {
            RedirectTarget::Word(word) => others.words([word]),
            RedirectTarget::Heredoc(heredoc) => {
                for part in &heredoc.body.parts {
                    match &part.kind {
                        HeredocBodyPart::CommandSubstitution { body, .. } => others.0.push(body),
                        HeredocBodyPart::Parameter(parameter) => others.parameter(parameter),
                        _ => {}
                    }
                }
            }
        }
    }
    let assigned = assigned.0.into_iter().map(|body| Substitution {
        body,
        is_assigned: true,
    });
    assigned
        .chain(others.0.into_iter().map(|body| Substitution {
            body,
            is_assigned: false,
        }))
        .collect()
}

/// Collects the bodies of substitutions.
#[derive(Default)]
struct Bodies<'a>(Vec<&'a StmtSeq>);

impl<'a> Bodies<'a> {
    fn words(&mut self, words: impl IntoIterator<Item = &'a Word>) {
        words.into_iter().for_each(|word| self.parts(&word.parts));
    }

    fn parts(&mut self, parts: &'a [WordPartNode]) {
        for part in parts {
            match &part.kind {
                WordPart::CommandSubstitution { body, .. }
                | WordPart::ProcessSubstitution {
                    body,
                    is_input: true,
                } => self.0.push(body),
                WordPart::DoubleQuoted { parts, .. } => self.parts(parts),
                WordPart::ArithmeticExpansion {
                    expression_word_ast,
                    ..
                } => self.parts(&expression_word_ast.parts),
                WordPart::Parameter(parameter) => self.parameter(parameter),
                WordPart::ParameterExpansion {
                    operand_word_ast, ..
                } => self.words(operand_word_ast.as_deref()),
                _ => {}
            }
        }
    }

    fn parameter(&mut self, parameter: &'a ParameterExpansion) {
        self.words(
            parameter
                .bourne()
                .and_then(BourneParameterExpansion::operand_word_ast),
        );
    }

    fn assignment(&mut self, assignment: &'a Assignment) {
        match &assignment.value {
            AssignmentValue::Scalar(word) => self.words([word]),
            AssignmentValue::Compound(array) => self.words(
                array
                    .elements
                    .iter()
                    .map(ArrayElem::value)
                    .map(|value| &value.word),
            ),
        }
    }

    fn test(&mut self, expression: &'a ConditionalExpr) {
        let mut pending = vec![expression];
        while let Some(expression) = pending.pop() {
            match expression {
                ConditionalExpr::Binary(binary) => pending.extend([&*binary.left, &*binary.right]),
                ConditionalExpr::Unary(unary) => pending.push(&unary.expr),
                ConditionalExpr::Parenthesized(inner) => pending.push(&inner.expr),
                ConditionalExpr::Word(word) | ConditionalExpr::Regex(word) => self.words([word]),
                ConditionalExpr::Pattern(pattern) => {
                    for part in &pattern.parts {
                        if let PatternPart::Word(word) = &part.kind {
                            self.words([word]);
                        }
                    }
                }
                ConditionalExpr::VarRef(_) => {}
            }
        }
    }
}

/// A loop of any kind.
pub struct Loop<'a> {
    pub condition: Option<&'a StmtSeq>,
    pub body: &'a StmtSeq,
    /// Where its `done` is, unless it is written with braces.
    pub done: Option<Span>,
}

impl<'a> Loop<'a> {
    pub fn of(command: &'a CompoundCommand) -> Option<Self> {
        let (condition, body, done) = match command {
            CompoundCommand::While(inner) => (Some(&inner.condition), &inner.body, inner.done_span),
            CompoundCommand::Until(inner) => (Some(&inner.condition), &inner.body, inner.done_span),
            CompoundCommand::ArithmeticFor(inner) => (None, &inner.body, inner.done_span),
            CompoundCommand::Select(inner) => (None, &inner.body, Some(inner.done_span)),
            CompoundCommand::For(inner) => match inner.syntax {
                shuck_ast::ForSyntax::InDoDone { done_span, .. } => {
                    (None, &inner.body, Some(done_span))
                }
                _ => (None, &inner.body, None),
            },
            _ => return None,
        };
        Some(Self {
            condition,
            body,
            done,
        })
    }
}

/// An `if` or a `case`.
pub struct Choice<'a> {
    pub conditions: Vec<&'a StmtSeq>,
    pub branches: Vec<&'a StmtSeq>,
}

impl<'a> Choice<'a> {
    pub fn of(command: &'a CompoundCommand) -> Option<Self> {
        match command {
            CompoundCommand::If(inner) => {
                let others = inner
                    .elif_branches
                    .iter()
                    .map(|(condition, branch)| (condition, branch));
                let (conditions, mut branches): (_, Vec<_>) =
                    [(&inner.condition, &inner.then_branch)]
                        .into_iter()
                        .chain(others)
                        .unzip();
                branches.extend(&inner.else_branch);
                Some(Self {
                    conditions,
                    branches,
                })
            }
            CompoundCommand::Case(inner) => {
                let branches = inner.cases.iter().map(|case| &case.body).collect();
                Some(Self {
                    conditions: Vec::new(),
                    branches,
                })
            }
            _ => None,
        }
    }
}
