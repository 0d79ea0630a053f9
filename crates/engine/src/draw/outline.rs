//! A graph as a tree of lines, for a terminal.

use zeroshot_protocol::graph::{Choice, Node};

use super::{Subject, in_words, is_nothing, join_in_words};

struct Line {
    text: String,
    inner: Vec<Line>,
}

pub fn outline(subject: Subject) -> String {
    let mut text = String::new();
    for line in subject.lines(&subject.graph.root) {
        text += &format!("{}\n", line.text);
        write(&line.inner, "", &mut text);
    }
    text
}

fn write(lines: &[Line], margin: &str, text: &mut String) {
    for (index, line) in lines.iter().enumerate() {
        let (branch, below) = if index + 1 == lines.len() {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        *text += &format!("{margin}{branch}{}\n", line.text);
        write(&line.inner, &format!("{margin}{below}"), text);
    }
}

impl Subject<'_> {
    /// A seq is only its children's lines.
    fn lines(&self, node: &Node) -> Vec<Line> {
        let inner = || {
            node.children()
                .into_iter()
                .flat_map(|child| self.lines(child))
                .collect()
        };
        let (text, inner) = match node {
            _ if is_nothing(node) => return Vec::new(),
            Node::Seq(_) => return inner(),
            Node::Choice(choice) => return self.arms(choice),
            Node::Step(work) | Node::Verifier(work) => (
                format!("{} ({})", work.name, self.caption(work)),
                Vec::new(),
            ),
            Node::Succeed(_) => ("succeed".into(), Vec::new()),
            Node::Fail(fail) => (format!("fail: {}", fail.reason), Vec::new()),
            Node::Loop(repeat) => {
                let until = repeat
                    .until
                    .as_ref()
                    .map(|until| format!(", until {}", in_words(until)));
                (
                    format!(
                        "{}: up to {} rounds{}",
                        repeat.name,
                        repeat.max_iterations.get(),
                        until.unwrap_or_default()
                    ),
                    inner(),
                )
            }
            Node::Map(map) => (
                format!(
                    "{}: for each of {}, up to {} at once",
                    map.name,
                    map.over.path,
                    map.max_items.get()
                ),
                inner(),
            ),
            Node::Par(par) => {
                let branch = |branch: &Node| match self.lines(branch) {
                    mut lines if lines.len() == 1 => lines.remove(0),
                    inner => Line {
                        text: "in order".into(),
                        inner,
                    },
                };
                (
                    format!(
                        "{}: side by side, waits for {}",
                        par.name,
                        join_in_words(par)
                    ),
                    par.branches.iter().map(branch).collect(),
                )
            }
        };
        vec![Line { text, inner }]
    }

    /// When every arm is a way out, what happens otherwise is the main line, and is not indented.
    fn arms(&self, choice: &Choice) -> Vec<Line> {
        let arm = |text: String, node: &Node| match (node, self.lines(node)) {
            (Node::Fail(_) | Node::Succeed(_), end) => Line {
                text: format!("{text} → {}", end[0].text),
                inner: Vec::new(),
            },
            _ if node.name().as_str().ends_with(".repair") => Line {
                text: format!("{text} → next round"),
                inner: Vec::new(),
            },
            (_, inner) if inner.is_empty() => Line {
                text: format!("{text} → nothing"),
                inner,
            },
            (_, inner) => Line { text, inner },
        };
        let mut lines: Vec<_> = choice
            .branches
            .iter()
            .map(|one| arm(format!("if {}", in_words(&one.when)), &one.node))
            .collect();
        let is_exit = |line: &Line| line.inner.is_empty() && !line.text.ends_with("→ nothing");
        match choice.otherwise.as_deref() {
            Some(rest) if lines.iter().all(is_exit) => lines.extend(self.lines(rest)),
            Some(rest) => lines.push(arm("otherwise".into(), rest)),
            None => {}
        }
        lines
    }
}
