//! Short descriptions of nodes, joins and guards, which all kinds of drawing share.

use zeroshot_protocol::approval::VERDICT;
use zeroshot_protocol::graph::{Control, ControlSource, Delivery, Executable, Guard, Join, Labels};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::text::single_line;

use super::DiagramInput;
use crate::check::ERROR_LABELS;

/// The most bytes of a model's name or a script that a caption shows.
const MAX_CAPTION_DETAIL_BYTES: usize = 40;

/// Returns what kind of work a node is and what runs it, such as `check, claude opus`.
pub fn caption(diagram: DiagramInput, node: &Executable) -> String {
    if let Some(delivery) = node.worker.delivery() {
        return format!("delivery, {}", describe_delivery(delivery));
    }
    if node.worker.is_recheck() {
        return "check, the reviewers' commands".into();
    }
    let kind = match &node.signals {
        None => "step",
        Some(signals) if signals.contains_key(VERDICT) => "check",
        Some(_) => "reads only",
    };
    match diagram.plan.nodes.get(&node.name) {
        Some(Binding::Agent(agent)) if diagram.show_agents => {
            let model = single_line(agent.model.as_str(), MAX_CAPTION_DETAIL_BYTES);
            format!("{kind}, {} {model}", diagram.plan.lane_of(agent).harness)
        }
        Some(Binding::Script {
            command,
            gate: true,
            ..
        }) if command[0].as_str() == "bash" => {
            let script = command[command.len() - 1].as_str();
            format!(
                "{kind}, $ {}",
                single_line(script, MAX_CAPTION_DETAIL_BYTES)
            )
        }
        Some(Binding::Request(_)) => format!("{kind}, a person"),
        Some(Binding::Tests(_)) => format!("{kind}, tests"),
        Some(Binding::Constraints(_)) => format!("{kind}, constraints"),
        Some(Binding::Script { .. }) => format!("{kind}, script"),
        _ => format!("{kind}, agent"),
    }
}

fn describe_delivery(delivery: Delivery) -> &'static str {
    match delivery {
        Delivery::Push => "push",
        Delivery::PullRequest(_) => "pull request",
        Delivery::Merge(_) => "merge",
        Delivery::Comment => "comment",
    }
}

/// Returns which branches a join waits for, such as `any 2`.
pub fn describe_join(join: &Join) -> String {
    match join {
        Join::All {} => "all".into(),
        Join::Any {} => "any one".into(),
        Join::Quorum { count } => format!("any {}", count.get()),
        Join::First { when } => format!("the first for which {}", describe_guard(when)),
    }
}

/// Returns a guard as a clause, such as `review says rejected`.
pub fn describe_guard(guard: &Guard) -> String {
    match guard {
        Guard::In { value, labels } => format!("{} {}", value.name, describe_test(value, labels)),
        Guard::All { guards } => describe_operands(guards, " and "),
        Guard::Any { guards } => describe_operands(guards, " or "),
        Guard::Not { guard } => format!("not ({})", describe_guard(guard)),
        Guard::KOfN {
            count,
            values,
            labels,
        } => {
            let names: Vec<_> = values.iter().map(|control| control.name.as_str()).collect();
            let test = describe_test(&values[0], labels);
            format!("{} of {} {test}", count.get(), names.join(", "))
        }
        Guard::KOfMap {
            count,
            value,
            labels,
        } => {
            let test = describe_test(value, labels);
            format!("{} {test} for {} or more items", value.name, count.get())
        }
    }
}

fn describe_operands(guards: &[Guard], separator: &str) -> String {
    let operands = guards.iter().map(|guard| match guard {
        Guard::All { .. } | Guard::Any { .. } => format!("({})", describe_guard(guard)),
        _ => describe_guard(guard),
    });
    operands.collect::<Vec<_>>().join(separator)
}

/// Returns the phrase for a control that has one of the `labels`, such as `has an error`.
fn describe_test(control: &Control, labels: &Labels) -> String {
    let alternatives = labels.to_string().replace(" | ", "/");
    match control.source {
        ControlSource::Error if labels.len() == ERROR_LABELS.len() => "has an error".into(),
        ControlSource::Group if labels.len() == 2 => "has ended".into(),
        ControlSource::Group if labels.contains("quorum_unreachable") => "cannot join".into(),
        ControlSource::Signal => format!("says {alternatives}"),
        _ => format!("ends as {alternatives}"),
    }
}
