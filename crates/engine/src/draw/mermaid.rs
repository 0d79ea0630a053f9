//! Draws a graph as a Mermaid flowchart.

use zeroshot_protocol::graph::Node;

use super::describe::{caption, describe_guard, describe_join};
use super::{DiagramInput, is_no_op};

/// Returns the source text of the flowchart.
pub fn mermaid(diagram: DiagramInput) -> String {
    let mut chart = Flowchart {
        diagram,
        text: "flowchart TD\n".into(),
        last_box_id: 0,
    };
    let start = chart.add_box(Shape::Terminal, "start", Vec::new());
    chart.draw(&diagram.graph.root, arrow_from(start));
    chart.text
}

struct Flowchart<'a> {
    diagram: DiagramInput<'a>,
    text: String,
    last_box_id: usize,
}

/// An arrow that starts at a box and has no target yet.
struct Arrow {
    from: usize,
    label: String,
}

#[derive(Clone, Copy)]
enum Shape {
    Terminal,
    Step,
    Verifier,
    Decision,
    Fork,
    Join,
    Loop,
}

impl Shape {
    /// Returns Mermaid's opening and closing brackets for the shape.
    fn brackets(self) -> (&'static str, &'static str) {
        match self {
            Self::Terminal => ("([", "])"),
            Self::Step => ("[", "]"),
            Self::Verifier => ("{{", "}}"),
            Self::Decision => ("{", "}"),
            Self::Fork => ("[/", "\\]"),
            Self::Join => ("[\\", "/]"),
            Self::Loop => ("[[", "]]"),
        }
    }
}

impl Flowchart<'_> {
    /// Draws a node, connects the `incoming` arrows to it, and returns the arrows that leave it.
    fn draw(&mut self, node: &Node, incoming: Vec<Arrow>) -> Vec<Arrow> {
        match node {
            _ if is_no_op(node) => incoming,
            Node::Step(node) | Node::Verifier(node) => {
                let shape = if node.is_verifier() {
                    Shape::Verifier
                } else {
                    Shape::Step
                };
                let text = format!("{} ({})", node.name, caption(self.diagram, node));
                arrow_from(self.add_box(shape, &text, incoming))
            }
            Node::Succeed(_) => {
                self.add_box(Shape::Terminal, "succeed", incoming);
                Vec::new()
            }
            Node::Fail(fail) => {
                self.add_box(Shape::Terminal, &format!("fail: {}", fail.reason), incoming);
                Vec::new()
            }
            Node::Seq(seq) => seq
                .children
                .iter()
                .fold(incoming, |arrows, child| self.draw(child, arrows)),
            Node::Choice(choice) => {
                let decision = self.add_box(Shape::Decision, "?", incoming);
                let mut outgoing = Vec::new();
                for arm in choice.branches.iter() {
                    let arrow = labelled_arrow_from(decision, &describe_guard(&arm.when));
                    outgoing.extend(self.draw(&arm.node, arrow));
                }
                if let Some(otherwise) = &choice.otherwise {
                    let arrow = labelled_arrow_from(decision, "otherwise");
                    outgoing.extend(self.draw(otherwise, arrow));
                }
                outgoing
            }
            Node::Par(par) => {
                let fork = self.add_box(
                    Shape::Fork,
                    &format!("{}: side by side", par.name),
                    incoming,
                );
                let mut ends = Vec::new();
                for branch in par.branches.iter() {
                    ends.extend(self.draw(branch, arrow_from(fork)));
                }
                let text = format!("wait for {}", describe_join(&par.join));
                arrow_from(self.add_box(Shape::Join, &text, ends))
            }
            Node::Map(map) => {
                let max_items = map.max_items.get();
                let text = format!(
                    "{}: for each of {}, up to {max_items}",
                    map.name, map.over.path
                );
                let fork = self.add_box(Shape::Fork, &text, incoming);
                let ends = self.draw(&map.body, arrow_from(fork));
                arrow_from(self.add_box(Shape::Join, "wait for all items", ends))
            }
            Node::Loop(loop_node) => {
                let rounds = loop_node.max_iterations.get();
                let text = format!("{}: up to {rounds} rounds", loop_node.name);
                let start = self.add_box(Shape::Loop, &text, incoming);
                let ends = self.draw(&loop_node.body, arrow_from(start));
                let decision = self.add_box(Shape::Decision, "again?", ends);
                self.connect(labelled_arrow_from(decision, "next round"), start);
                let exit_label = match &loop_node.until {
                    Some(until) => format!("{}, or no rounds left", describe_guard(until)),
                    None => "no rounds left".into(),
                };
                labelled_arrow_from(decision, &exit_label)
            }
        }
    }

    /// Adds a box, connects the `incoming` arrows to it, and returns its id.
    fn add_box(&mut self, shape: Shape, text: &str, incoming: Vec<Arrow>) -> usize {
        self.last_box_id += 1;
        let id = self.last_box_id;
        let (open, close) = shape.brackets();
        self.text += &format!("    n{id}{open}{}{close}\n", quote(text));
        self.connect(incoming, id);
        id
    }

    fn connect(&mut self, arrows: Vec<Arrow>, target: usize) {
        for Arrow { from, mut label } in arrows {
            if !label.is_empty() {
                label = format!("|{}|", quote(&label));
            }
            self.text += &format!("    n{from} -->{label} n{target}\n");
        }
    }
}

fn arrow_from(from: usize) -> Vec<Arrow> {
    labelled_arrow_from(from, "")
}

fn labelled_arrow_from(from: usize, label: &str) -> Vec<Arrow> {
    vec![Arrow {
        from,
        label: label.into(),
    }]
}

/// Quotes and escapes text, because a model's name or a command may contain Mermaid syntax.
fn quote(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_alphanumeric() || " _.,:()/?@-".contains(character) {
            escaped.push(character);
        } else {
            escaped += &format!("#{};", u32::from(character));
        }
    }
    format!("\"{escaped}\"")
}
