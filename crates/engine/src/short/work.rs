//! The steps and verifiers of a short file: what each is given, answers and hands on.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::constraints::Constraints;
use zeroshot_protocol::graph::{
    Channel, DataSource, Executable, Field, InputBinding, Instructions, Node, Path, Reference, Type,
};
use zeroshot_protocol::plan::{Binding, SessionScope};
use zeroshot_protocol::text::Name;

use super::build::{name, path, payload, reading, writing};
use super::cast::{Choices, Part};
use super::items::{Item, Role, Work};
use super::route::MISPLACED;
use super::scope::{Scope, feedback_of};
use super::{Compiler, SYNTAX};
use crate::check::contracts::{self, message};
use crate::document::Pointer;
use crate::spelling;
use crate::value::default_of;

pub const ANSWER: &str = "answer";
pub const SUMMARY: [&str; 2] = ["title", "description"];

impl Compiler {
    /// `is_heard` says whether a check's loop hands its message on.
    pub(super) fn work(
        &mut self,
        item: &Item,
        work: &Work,
        scope: &mut Scope,
        is_heard: bool,
    ) -> Node {
        let (own, written) = (scope.qualified(&item.name), &work.written);
        let has_feedback = !item.is_check() && !scope.feedback.is_empty();
        let mut reads = self.reads(item, work, scope);
        reads.extend(scope.feedback.iter().filter(|_| has_feedback).cloned());
        // A review comment is a part of the task from then on.
        let from_forge = scope.feedback.get(&feedback_of(&name("deliver")));
        reads.extend(from_forge.filter(|_| work.role == Role::Review).cloned());
        let (input, input_bindings) = self.input(&reads, scope);

        let mut output = work.output.clone();
        let is_summary = written.summary && self.delivers;
        output.extend(
            SUMMARY
                .iter()
                .filter(|_| is_summary)
                .map(|field| (name(field), Type::String {})),
        );
        let mut write_bindings = Vec::new();
        for (field, r#type) in &output {
            write_bindings.push(writing(path([field]), &own, Channel::Out, field));
            write_bindings.extend(
                self.collect(field, r#type, scope)
                    .map(|slot| writing(slot, &own, Channel::Out, field)),
            );
        }
        scope.outputs.extend(work.output.keys().cloned());
        if is_heard {
            write_bindings.push(writing(
                path([&feedback_of(&item.name)]),
                &own,
                Channel::Diagnostic,
                &name("message"),
            ));
        }

        let mut signals = if item.is_check() {
            contracts::verdict()
        } else {
            BTreeMap::new()
        };
        if let Some(answers) = &written.answers {
            signals.insert(name(ANSWER), answers.clone());
            scope
                .answers
                .insert(item.name.clone(), (own.clone(), answers.clone()));
        }
        self.cast(&own, item, work, has_feedback);
        let (is_step, is_agent) = (work.role == Role::Step, written.prompt.is_some());
        let gives_commands = work.role == Role::Review && scope.has_recheck;
        let worker = match work.role {
            Role::Recheck => Reference::known(Reference::RECHECK),
            _ => format!("short.{own}@1")
                .parse()
                .expect("a name makes a reference"),
        };
        if work.role == Role::Recheck && !(is_heard && scope.has_recheck) {
            let message =
                "put it among a loop's own steps, after the repair and before the reviews";
            self.refuse(&item.key, MISPLACED, message);
        }
        let rules = [
            (is_summary, include_str!("prompts/summary.md")),
            (work.role == Role::Review, include_str!("prompts/review.md")),
            (gives_commands, include_str!("prompts/reproduce.md")),
            (has_feedback && is_step, include_str!("prompts/repair.md")),
            (
                from_forge.is_some_and(|field| reads.contains(field)),
                include_str!("prompts/forge.md"),
            ),
            (
                work.role == Role::Recheck,
                include_str!("prompts/recheck.md"),
            ),
        ];
        let rules = rules
            .into_iter()
            .filter_map(|(applies, text)| applies.then_some(text));
        let node = Executable {
            worker,
            instructions: self.instructions(item, work, rules),
            name: own,
            input,
            output: payload(output),
            input_bindings,
            write_bindings,
            timeout_ms: work.timeout,
            // Another try at a step would find the first one's half-made edits.
            attempts: written
                .attempts
                .unwrap_or(if is_agent && !is_step { 2 } else { 1 }.into()),
            signals: (!is_step).then_some(signals),
            diagnostic: (!is_step).then(|| match work.role {
                Role::Ask => Type::Null {},
                _ if gives_commands => contracts::findings(),
                _ => message(),
            }),
        };
        if is_step {
            Node::Step(node)
        } else {
            Node::Verifier(node)
        }
    }

    /// A reviewer hears nothing from other agents unless the file says so.
    fn reads(&mut self, item: &Item, work: &Work, scope: &Scope) -> BTreeSet<Name> {
        let Some(listed) = &work.written.reads else {
            let inputs = self.inputs.iter().filter(|_| work.written.prompt.is_some());
            let outputs = scope
                .outputs
                .iter()
                .filter(|_| work.written.prompt.is_some() && work.role != Role::Review);
            return inputs.chain(outputs).cloned().collect();
        };
        listed
            .iter()
            .filter(|field| self.is_readable(field, &item.at.to("reads"), scope))
            .cloned()
            .collect()
    }

    pub(super) fn is_readable(&mut self, field: &Name, at: &Pointer, scope: &Scope) -> bool {
        let of_earlier_rounds = self.handed_on.iter().filter(|_| scope.is_in_loop);
        let known = self
            .inputs
            .iter()
            .chain(&scope.outputs)
            .chain(&scope.feedback)
            .chain(of_earlier_rounds);
        let is_known = known.clone().any(|known| known == field);
        if !is_known {
            let hint = spelling::hint(field.as_str(), known.map(Name::as_str));
            self.refuse(
                at,
                "unknown-path",
                format!("`{field}` is no input, nor an output that can be read here{hint}"),
            );
        }
        is_known
    }

    pub(super) fn input(&self, reads: &BTreeSet<Name>, scope: &Scope) -> (Type, Vec<InputBinding>) {
        let mut fields: BTreeMap<_, _> = reads
            .iter()
            .map(|field| (field.clone(), self.type_of(field)))
            .collect();
        let mut bindings: Vec<_> = reads
            .iter()
            .map(|field| reading(DataSource::State, path([field]), field))
            .collect();
        if let Some(each) = &scope.each {
            let (item, parts) = (name("item"), each.item.iter());
            bindings.extend(
                parts
                    .clone()
                    .map(|(part, _)| reading(DataSource::Item, path([&item, part]), part)),
            );
            fields.insert(
                item,
                Type::record(parts.map(|(part, field)| (part.clone(), field.r#type.clone()))),
            );
        }
        (payload(fields), bindings)
    }

    fn instructions<'a>(
        &mut self,
        item: &Item,
        work: &'a Work,
        rules: impl Iterator<Item = &'a str>,
    ) -> Option<Instructions> {
        let prompt = work.written.prompt.as_ref().map(Instructions::as_str);
        if prompt.is_none() && work.role != Role::Recheck {
            return None;
        }
        let text = prompt
            .into_iter()
            .chain(rules)
            .map(str::trim)
            .collect::<Vec<_>>()
            .join("\n\n");
        let too_long =
            "with the rules that are added to it, the prompt is over 16,384 bytes; shorten it";
        text.parse()
            .map_err(|_| self.refuse(&item.at.to("prompt"), SYNTAX, too_long))
            .ok()
    }

    fn cast(&mut self, own: &Name, item: &Item, work: &Work, has_feedback: bool) {
        let written = &work.written;
        let connections = written.connections.clone();
        let part = match work.command.clone() {
            _ if work.role == Role::Recheck => return,
            _ if work.role == Role::Constraints => Part::Fixed(Binding::Constraints(Constraints {
                linters: work.linters.clone(),
                protect: written.protect.clone(),
                protect_existing: written.protect_existing.clone(),
                max_lines: written.max_lines,
                max_files: written.max_files,
                workspace: written.workspace,
                connections: connections.unwrap_or_default(),
            })),
            Some(command) => Part::Fixed(Binding::Script {
                command,
                gate: true,
                workspace: written.workspace,
                connections: connections.unwrap_or_default(),
            }),
            None => Part::Agent(Choices {
                harness: written.agent.clone(),
                fallbacks: written.fallbacks.clone(),
                provider: written.provider,
                model: written.model.clone(),
                effort: written.effort,
                session_scope: written
                    .session_scope
                    .or((has_feedback && work.role == Role::Step)
                        .then_some(SessionScope::NodeInstance)),
                workspace: written.workspace,
                connections,
            }),
        };
        self.parts.push((own.clone(), item.key.clone(), part));
    }

    /// The list in which the nearest `each` collects an output.
    fn collect(&mut self, field: &Name, r#type: &Type, scope: &Scope) -> Option<Path> {
        let each = scope.each.as_ref().filter(|each| each.collects)?;
        let Some(Field {
            r#type: Type::Record { fields },
            ..
        }) = self.state.fields.get(&each.name)
        else {
            return None;
        };
        fields
            .get(field)
            .filter(|list| list.r#type.items() == Some(r#type))
            .map(|_| path([&each.name, field]))
    }

    /// Adds a field to the state, or sees that it is there with this type.
    pub(super) fn declare(&mut self, field: &Name, r#type: &Type, at: &Pointer) {
        let wanted = Field {
            r#type: r#type.clone(),
            required: true,
        };
        let known = self
            .state
            .fields
            .entry(field.clone())
            .or_insert_with(|| wanted.clone());
        if *known != wanted {
            let message = format!(
                "`{field}` is {type} here, and {} elsewhere; rename one",
                known.r#type
            );
            self.refuse(at, "type-mismatch", message);
        }
    }

    pub(super) fn type_of(&self, field: &Name) -> Type {
        self.state
            .fields
            .get(field)
            .map_or(Type::String {}, |field| field.r#type.clone())
    }
}

/// Whether an input has a value even when the run is given none.
pub fn always_has_value(input: &Field) -> bool {
    input.required || default_of(&input.r#type).is_some()
}
