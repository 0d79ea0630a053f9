//! A graph as a Mermaid flowchart.

use zeroshot_protocol::graph::Node;

use super::{Subject, in_words, is_nothing, join_in_words};

/// An arrow that has yet to reach a box: where it starts, and its label.
type Arrow = (usize, String);

struct Chart<'a> {
    subject: Subject<'a>,
    lines: Vec<String>,
    boxes: usize,
}

pub fn mermaid(subject: Subject) -> String {
    let mut chart = Chart {
        subject,
        lines: Vec::new(),
        boxes: 0,
    };
    let start = chart.add(["([", "])"], "start", Vec::new());
    chart.draw(&subject.graph.root, from(start, ""));
    chart
        .lines
        .iter()
        .fold("flowchart TD\n".into(), |text, line| {
            text + "    " + line + "\n"
        })
}

impl Chart<'_> {
    /// Leads the `arrows` into the node, and returns those that leave it.
    fn draw(&mut self, node: &Node, arrows: Vec<Arrow>) -> Vec<Arrow> {
        match node {
            _ if is_nothing(node) => arrows,
            Node::Step(work) | Node::Verifier(work) => {
                let shape = if work.is_verifier() {
                    ["{{", "}}"]
                } else {
                    ["[", "]"]
                };
                from(
                    self.add(
                        shape,
                        &format!("{} ({})", work.name, self.subject.caption(work)),
                        arrows,
                    ),
                    "",
                )
            }
            Node::Succeed(_) => self.end("succeed", arrows),
            Node::Fail(fail) => self.end(&format!("fail: {}", fail.reason), arrows),
            Node::Seq(seq) => seq
                .children
                .iter()
                .fold(arrows, |arrows, child| self.draw(child, arrows)),
            Node::Choice(choice) => {
                let fork = self.add(["{", "}"], "?", arrows);
                let arms = choice
                    .branches
                    .iter()
                    .map(|arm| (in_words(&arm.when), &arm.node));
                let arms = arms.chain(
                    choice
                        .otherwise
                        .iter()
                        .map(|rest| ("otherwise".into(), &**rest)),
                );
                arms.flat_map(|(label, arm)| self.draw(arm, from(fork, &label)))
                    .collect()
            }
            Node::Par(par) => {
                let fork = self.add(
                    ["[/", "\\]"],
                    &format!("{}: side by side", par.name),
                    arrows,
                );
                let ends = par
                    .branches
                    .iter()
                    .flat_map(|branch| self.draw(branch, from(fork, "")))
                    .collect();
                from(
                    self.add(
                        ["[\\", "/]"],
                        &format!("wait for {}", join_in_words(par)),
                        ends,
                    ),
                    "",
                )
            }
            Node::Map(map) => {
                let text = format!(
                    "{}: for each of {}, up to {}",
                    map.name,
                    map.over.path,
                    map.max_items.get()
                );
                let fork = self.add(["[/", "\\]"], &text, arrows);
                let ends = self.draw(&map.body, from(fork, ""));
                from(self.add(["[\\", "/]"], "wait for all items", ends), "")
            }
            Node::Loop(repeat) => {
                let head = self.add(
                    ["[[", "]]"],
                    &format!(
                        "{}: up to {} rounds",
                        repeat.name,
                        repeat.max_iterations.get()
                    ),
                    arrows,
                );
                let ends = self.draw(&repeat.body, from(head, ""));
                let foot = self.add(["{", "}"], "again?", ends);
                self.connect(from(foot, "next round"), head);
                let until = repeat
                    .until
                    .as_ref()
                    .map(|until| format!("{}, or ", in_words(until)));
                from(
                    foot,
                    &format!("{}no rounds left", until.unwrap_or_default()),
                )
            }
        }
    }

    fn end(&mut self, text: &str, arrows: Vec<Arrow>) -> Vec<Arrow> {
        self.add(["([", "])"], text, arrows);
        Vec::new()
    }

    fn add(&mut self, [open, close]: [&str; 2], text: &str, arrows: Vec<Arrow>) -> usize {
        self.boxes += 1;
        self.lines
            .push(format!("n{}{open}{}{close}", self.boxes, quoted(text)));
        self.connect(arrows, self.boxes);
        self.boxes
    }

    fn connect(&mut self, arrows: Vec<Arrow>, to: usize) {
        for (start, label) in arrows {
            let label = if label.is_empty() {
                label
            } else {
                format!("|{}|", quoted(&label))
            };
            self.lines.push(format!("n{start} -->{label} n{to}"));
        }
    }
}

fn from(start: usize, label: &str) -> Vec<Arrow> {
    vec![(start, label.into())]
}

/// A model's name or a command may hold anything, and stays text.
fn quoted(text: &str) -> String {
    let escape = |next: char| match next.is_alphanumeric() || " _.,:()/?@-".contains(next) {
        true => next.to_string(),
        false => format!("#{};", u32::from(next)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
