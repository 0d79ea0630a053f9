//! Compiles an agent, command or built-in check to a step or verifier, and to its binding.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::constraints::Constraints;
use zeroshot_protocol::graph::{
    Channel, Executable, Instructions, Node, Path, Reference, Type, WriteBinding,
};
use zeroshot_protocol::inbox::Approvers;
use zeroshot_protocol::mcp::{McpName, McpServers};
use zeroshot_protocol::plan::{Binding, SessionScope};
use zeroshot_protocol::test_gate::TestGate;
use zeroshot_protocol::text::Name;

use super::binding_table::{AgentSettings, NodeBinding};
use super::build::{self, name, path};
use super::compiler::Compiler;
use super::data::SUMMARY_FIELDS;
use super::fragment::OnRejection;
use super::items::{ANSWER_SIGNAL, Item, Work, WorkKind};
use super::scope::{Scope, feedback_field};
use super::{MISPLACED, SYNTAX};
use crate::check::contracts;
use crate::spelling;

impl Compiler {
    /// Compiles one item, and adds its outputs and answers to `scope`.
    pub fn compile_work(
        &mut self,
        item: &Item,
        work: &Work,
        scope: &mut Scope,
        on_rejection: OnRejection,
    ) -> Node {
        let node_name = scope.qualify(&item.name);
        let is_step = work.kind == WorkKind::Step;
        let is_review = work.kind == WorkKind::Review;
        let is_recheck = work.kind == WorkKind::Recheck;
        let gives_feedback = on_rejection.gives_feedback(item);
        let gives_commands = is_review && scope.has_recheck;
        let is_repair = is_step && !scope.feedback.is_empty();
        let writes_summary = work.keys.summary && self.has_delivery;

        let reads = self.fields_to_read(item, work, scope);
        let forge_feedback = feedback_field("deliver");
        let reads_forge_feedback =
            scope.feedback.contains(&forge_feedback) && reads.contains(&forge_feedback);
        let (input, input_bindings) = self.build_input(&reads, scope);

        let mut output = work.output.clone();
        if writes_summary {
            output.extend(SUMMARY_FIELDS.map(|field| (name(field), Type::String {})));
        }
        let mut write_bindings = self.output_bindings(&node_name, &output, scope);
        if gives_feedback {
            write_bindings.push(item.feedback_binding(&node_name));
        }
        scope.outputs.extend(work.output.keys().cloned());

        let mut signals = if item.is_check() {
            contracts::verdict_signals()
        } else {
            BTreeMap::new()
        };
        if let Some(answers) = &work.keys.answers {
            signals.insert(name(ANSWER_SIGNAL), answers.clone());
            scope
                .answers
                .insert(item.name.clone(), (node_name.clone(), answers.clone()));
        }
        let diagnostic = match work.kind {
            WorkKind::Step => None,
            WorkKind::Ask => Some(Type::Null {}),
            _ if gives_commands => Some(contracts::reproduction_diagnostic()),
            _ => Some(contracts::message_diagnostic()),
        };

        let worker = if is_recheck {
            if !gives_feedback || !scope.has_recheck {
                let message = "a recheck cannot run here; put it among a loop's own steps, after \
                               the repair and before the reviews";
                self.error(&item.name_pointer, MISPLACED, message);
            }
            Reference::known(Reference::RECHECK)
        } else if work.kind == WorkKind::Approve {
            let approvers = Approvers {
                by: work.keys.by.as_deref().unwrap_or_default().into(),
                allows_authors: work.keys.allows_authors,
            };
            self.bind(
                &node_name,
                item,
                NodeBinding::Fixed(Binding::Request(approvers)),
            );
            Reference::known(Reference::REQUEST)
        } else {
            let binding = self.binding_for(item, work, is_repair);
            self.bind(&node_name, item, binding);
            let reference = format!("short.{node_name}@1");
            reference.parse().expect("a name makes a valid reference")
        };

        let extra_prompts = [
            writes_summary.then_some(include_str!("prompts/summary.md")),
            is_review.then_some(include_str!("prompts/review.md")),
            gives_commands.then_some(include_str!("prompts/reproduce.md")),
            is_repair.then_some(include_str!("prompts/repair.md")),
            reads_forge_feedback.then_some(include_str!("prompts/forge.md")),
            is_recheck.then_some(include_str!("prompts/recheck.md")),
        ];
        // A step is not retried by default, because it would find its own half-made edits.
        let default_attempts = if work.is_agent() && !is_step { 2 } else { 1 };
        let node = Executable {
            name: node_name,
            worker,
            instructions: self.build_instructions(item, work, extra_prompts.into_iter().flatten()),
            input,
            output: build::record_or_null(output),
            input_bindings,
            write_bindings,
            timeout_ms: work.timeout_ms,
            attempts: work.keys.attempts.unwrap_or(default_attempts.into()),
            signals: (!is_step).then_some(signals),
            diagnostic,
        };
        if is_step {
            Node::Step(node)
        } else {
            Node::Verifier(node)
        }
    }

    /// Returns the fields of the state that an item gets as its input.
    ///
    /// By default, an agent gets the run's input and all earlier outputs, and a script gets
    /// nothing. A reviewer gets no other agent's output, so that its verdict is independent.
    fn fields_to_read(&mut self, item: &Item, work: &Work, scope: &Scope) -> BTreeSet<Name> {
        let is_review = work.kind == WorkKind::Review;
        let mut fields = BTreeSet::new();
        if let Some(listed) = &work.keys.reads {
            fields = self.keep_readable(listed, &item.pointer.join("reads"), scope);
        } else if work.is_agent() {
            fields.extend(self.readable_inputs.iter().cloned());
            if !is_review {
                fields.extend(scope.outputs.iter().cloned());
            }
        }
        if !item.is_check() {
            fields.extend(scope.feedback.iter().cloned());
        }
        // A comment on the pull request becomes part of the task, so reviewers see it too.
        if is_review {
            fields.extend(scope.feedback.get(&feedback_field("deliver")).cloned());
        }
        fields
    }

    /// Returns the bindings that write each output to the state, and to the list in which the
    /// nearest `each` collects it.
    fn output_bindings(
        &self,
        node: &Name,
        output: &BTreeMap<Name, Type>,
        scope: &Scope,
    ) -> Vec<WriteBinding> {
        let mut bindings = Vec::new();
        for (field, r#type) in output {
            bindings.push(build::write_binding(
                path([field]),
                node,
                Channel::Out,
                field,
            ));
            if let Some(list) = self.collected_path(field, r#type, scope) {
                bindings.push(build::write_binding(list, node, Channel::Out, field));
            }
        }
        bindings
    }

    /// Returns the path of the list in which the nearest `each` collects an output, if it does.
    fn collected_path(&self, field: &Name, r#type: &Type, scope: &Scope) -> Option<Path> {
        let each = scope.each.as_ref().filter(|each| each.collects_outputs)?;
        let Type::Record { fields: lists } = &self.state.fields.get(&each.name)?.r#type else {
            return None;
        };
        let has_matching_type = lists.get(field)?.r#type.items() == Some(r#type);
        has_matching_type.then(|| path([&each.name, field]))
    }

    /// Returns the item's `prompt` followed by the `extra_prompts`. A script has no instructions.
    fn build_instructions<'a>(
        &mut self,
        item: &Item,
        work: &'a Work,
        extra_prompts: impl Iterator<Item = &'a str>,
    ) -> Option<Instructions> {
        let prompt = work.keys.prompt.as_ref().map(Instructions::as_str);
        if prompt.is_none() && work.kind != WorkKind::Recheck {
            return None;
        }
        let parts: Vec<_> = prompt
            .into_iter()
            .chain(extra_prompts)
            .map(str::trim)
            .collect();
        let instructions = parts.join("\n\n").parse().ok();
        if instructions.is_none() {
            let message =
                "with the rules that are added to it, the prompt is over 16,384 bytes; shorten it";
            self.error(&item.pointer.join("prompt"), SYNTAX, message);
        }
        instructions
    }

    /// Returns the binding for an item that is not a recheck. `is_repair` says whether it is a step
    /// that gets the feedback of a loop's checks.
    fn binding_for(&mut self, item: &Item, work: &Work, is_repair: bool) -> NodeBinding {
        let keys = &work.keys;
        let connections = keys.connections.as_ref();
        let connections = connections.unwrap_or(&self.default_connections).clone();
        if work.kind == WorkKind::Constraints {
            return NodeBinding::Fixed(Binding::Constraints(Constraints {
                linters: work.linters.clone(),
                protect: keys.protect.clone(),
                protect_existing: keys.protect_existing.clone(),
                max_lines: keys.max_lines,
                max_files: keys.max_files,
                workspace: keys.workspace,
                connections,
            }));
        }
        if let Some(command) = work
            .command
            .clone()
            .filter(|_| work.kind == WorkKind::Tests)
        {
            return NodeBinding::Fixed(Binding::Tests(TestGate {
                command,
                files: keys.files.clone(),
                workspace: keys.workspace,
                connections,
            }));
        }
        if let Some(command) = &work.command {
            return NodeBinding::Fixed(Binding::Script {
                command: command.clone(),
                gate: true,
                workspace: keys.workspace,
                connections,
            });
        }
        // By default, a repair continues the conversation of the previous round.
        let default_session_scope = is_repair.then_some(SessionScope::NodeInstance);
        NodeBinding::Agent(AgentSettings {
            harness: keys.agent.clone(),
            fallbacks: keys.fallbacks.clone(),
            provider: keys.provider,
            model: keys.model.clone(),
            effort: keys.effort,
            session_scope: keys.session_scope.or(default_session_scope),
            workspace: keys.workspace,
            connections: keys.connections.clone(),
            added_connections: connections,
            mcp: self.mcp_servers_of(item, work),
        })
    }

    fn mcp_servers_of(&mut self, item: &Item, work: &Work) -> McpServers {
        let mut servers = self.mcp_servers.clone();
        let Some(names) = &work.keys.mcp else {
            return servers;
        };
        if let Some(unknown) = names.iter().find(|name| !servers.contains_key(*name)) {
            let hint = spelling::hint(unknown.as_str(), servers.keys().map(McpName::as_str));
            let message = format!("the file's `mcp` has no server `{unknown}`{hint}");
            self.error(&item.pointer.join("mcp"), SYNTAX, message);
        }
        servers.retain(|name, _| names.contains(name));
        servers
    }
}
