//! Draws a graph as an indented tree of lines, for a terminal.

use zeroshot_protocol::graph::{Choice, Node};

use super::describe::{caption, describe_guard, describe_join};
use super::{DiagramInput, is_no_op};
use crate::short::REPAIR_ARM_SUFFIX;

/// One line of the outline, and the lines that are indented under it.
struct Line {
    text: String,
    children: Vec<Line>,
}

impl Line {
    fn leaf(text: String) -> Self {
        Self {
            text,
            children: Vec::new(),
        }
    }
}

/// Returns the text of the outline.
pub fn outline(diagram: DiagramInput) -> String {
    let mut text = String::new();
    for line in node_lines(diagram, &diagram.graph.root) {
        text += &format!("{}\n", line.text);
        write_tree(&line.children, "", &mut text);
    }
    text
}

fn write_tree(lines: &[Line], indent: &str, text: &mut String) {
    for (index, line) in lines.iter().enumerate() {
        let is_last = index + 1 == lines.len();
        let connector = if is_last { "└─ " } else { "├─ " };
        let child_indent = if is_last { "   " } else { "│  " };
        *text += &format!("{indent}{connector}{}\n", line.text);
        write_tree(&line.children, &format!("{indent}{child_indent}"), text);
    }
}

/// Returns the lines for a node. A seq and a choice have no line of their own.
fn node_lines(diagram: DiagramInput, node: &Node) -> Vec<Line> {
    let line = match node {
        _ if is_no_op(node) => return Vec::new(),
        Node::Seq(seq) => {
            return seq
                .children
                .iter()
                .flat_map(|child| node_lines(diagram, child))
                .collect();
        }
        Node::Choice(choice) => return choice_lines(diagram, choice),
        Node::Step(node) | Node::Verifier(node) => {
            Line::leaf(format!("{} ({})", node.name, caption(diagram, node)))
        }
        Node::Succeed(_) => Line::leaf("succeed".into()),
        Node::Fail(fail) => Line::leaf(format!("fail: {}", fail.reason)),
        Node::Loop(loop_node) => {
            let rounds = loop_node.max_iterations.get();
            let mut text = format!("{}: up to {rounds} rounds", loop_node.name);
            if let Some(until) = &loop_node.until {
                text += &format!(", until {}", describe_guard(until));
            }
            Line {
                text,
                children: node_lines(diagram, &loop_node.body),
            }
        }
        Node::Map(map) => {
            let max_items = map.max_items.get();
            Line {
                text: format!(
                    "{}: for each of {}, up to {max_items} at once",
                    map.name, map.over.path
                ),
                children: node_lines(diagram, &map.body),
            }
        }
        Node::Par(par) => Line {
            text: format!(
                "{}: side by side, waits for {}",
                par.name,
                describe_join(&par.join)
            ),
            children: par
                .branches
                .iter()
                .map(|branch| branch_line(diagram, branch))
                .collect(),
        },
    };
    vec![line]
}

/// Returns the one line that stands for a branch of a par.
fn branch_line(diagram: DiagramInput, branch: &Node) -> Line {
    let mut children = node_lines(diagram, branch);
    if children.len() == 1 {
        return children.remove(0);
    }
    Line {
        text: "in order".into(),
        children,
    }
}

/// Returns a line for each arm. If every arm ends the run or the round, the lines of `otherwise`
/// are the main route, and are not indented.
fn choice_lines(diagram: DiagramInput, choice: &Choice) -> Vec<Line> {
    let mut lines = Vec::new();
    for arm in choice.branches.iter() {
        let condition = format!("if {}", describe_guard(&arm.when));
        lines.push(arm_line(diagram, condition, &arm.node));
    }
    let all_arms_exit = choice
        .branches
        .iter()
        .all(|arm| ends_run(&arm.node) || is_repair_arm(&arm.node));
    match choice.otherwise.as_deref() {
        Some(otherwise) if all_arms_exit => lines.extend(node_lines(diagram, otherwise)),
        Some(otherwise) => lines.push(arm_line(diagram, "otherwise".into(), otherwise)),
        None => {}
    }
    lines
}

fn arm_line(diagram: DiagramInput, condition: String, node: &Node) -> Line {
    let children = node_lines(diagram, node);
    if ends_run(node) {
        Line::leaf(format!("{condition} → {}", children[0].text))
    } else if is_repair_arm(node) {
        Line::leaf(format!("{condition} → next round"))
    } else if children.is_empty() {
        Line::leaf(format!("{condition} → nothing"))
    } else {
        Line {
            text: condition,
            children,
        }
    }
}

fn ends_run(node: &Node) -> bool {
    matches!(node, Node::Fail(_) | Node::Succeed(_))
}

fn is_repair_arm(node: &Node) -> bool {
    node.name().as_str().ends_with(REPAIR_ARM_SUFFIX)
}
