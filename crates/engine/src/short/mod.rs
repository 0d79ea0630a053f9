//! Compiles the short form, in which a process is a list of steps, to a full graph and the bindings
//! for its plan. Admission then checks the result like any other graph.
//!
//! The compiled graph fails closed: every error ends the run, and so does every rejection that no
//! loop repairs.
//!
//! 1. `parse` reads the file, whose keys `syntax` declares, into a tree of `items`.
//! 2. `order` checks the order of the items, and derives the default `requireApproval`.
//! 3. The `compiler` turns items into nodes. Its methods are in `data`, `routing`, `work`,
//!    `groups`, `loops` and `delivery`.
//! 4. `group_state` gives each group its state type and its promoted paths.
//! 5. `binding_table` builds the plan.
//!
//! A *check* is an item that can reject the work: a `review`, a `command`, `tests`,
//! `constraints`, a `recheck`, an `approve`, or a delivery that waits for CI.
//!
//! The generated names and the text in `prompts/` are part of the graph, and so of its digest.
//! Changing them breaks the verification of existing receipts against their process.

mod binding_table;
pub(crate) mod build;
mod compiler;
mod data;
mod delivery;
mod fragment;
mod group_state;
mod groups;
mod items;
mod loops;
mod order;
mod parse;
mod routing;
mod scope;
pub(crate) mod syntax;
mod work;

use std::collections::HashMap;

use serde_json::Value;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::graph::{Graph, Policy, PolicyDefault, Profile};
use zeroshot_protocol::text::Name;

use self::binding_table::AgentSettings;
pub use self::binding_table::BindingTable;
pub use self::build::NO_ITEMS;
use self::compiler::Compiler;
pub(crate) use self::delivery::delivery_worker;
use self::parse::ShortFile;
pub(crate) use self::routing::REPAIR_ARM_SUFFIX;
pub use self::syntax::DeliveryMode;
use crate::document::{DocumentError, Pointer};

/// The error code for a key or value that is not valid.
const SYNTAX: &str = "graph-syntax";
/// The error code for a step that is not allowed at its position.
const MISPLACED: &str = "misplaced";

/// What compiling a short file produces in addition to the graph.
pub struct Compiled {
    pub bindings: BindingTable,
    pub environment: Option<Environment>,
    /// Where each step is written in the file, by the name of its node.
    origins: HashMap<Name, Pointer>,
}

impl Compiled {
    /// Returns the step that a node of the graph came from, and where that step is written. A
    /// generated node, such as `code.check`, is named after its step.
    pub fn origin(&self, node: &Name) -> Option<(&Name, &Pointer)> {
        let mut name = node.as_str();
        loop {
            if let Some(origin) = self.origins.get_key_value(name) {
                return Some(origin);
            }
            name = name.rsplit_once('.')?.0;
        }
    }
}

/// Returns whether a file is in the short form, which means that it has none of a full graph's
/// keys.
pub fn is_short(value: &Value) -> bool {
    ["root", "profile", "initialInput"]
        .iter()
        .all(|key| value.get(key).is_none())
}

/// Compiles a short file. `delivery_override` replaces the mode of the file's `deliver` step.
pub fn compile(
    value: &Value,
    delivery_override: Option<DeliveryMode>,
) -> Result<(Graph, Compiled), Vec<DocumentError>> {
    let ShortFile {
        settings,
        input,
        items,
    } = parse::parse_file(value, delivery_override)?;
    let order = order::check(&items, settings.require_approval.is_some());

    let mut compiler = Compiler::new(input, &items, order.errors);
    compiler.default_connections = settings.connections;
    compiler.mcp_servers = settings.mcp;
    compiler.declare_data(&items).map_err(|error| vec![error])?;
    if let Some(result) = &settings.result {
        compiler.set_result_fields(result);
    }
    let mut root = compiler.compile_root(&items);
    if delivery_override.is_some_and(|mode| mode != DeliveryMode::None) && !compiler.has_delivery {
        let message = "the file has no `deliver` step, so it delivers nothing; leave the flag out";
        compiler.error(&Pointer::root().join("steps"), "delivery-count", message);
    }
    if !compiler.errors.is_empty() {
        return Err(compiler.errors);
    }
    compiler.state.declare_in_groups(&mut root);

    let graph = Graph {
        schema: None,
        description: None,
        profile: Profile::Full,
        initial_input: compiler.input_type(),
        policy: Policy {
            policy: "policy.native-v2@1"
                .parse()
                .expect("the policy's reference is valid"),
            default: PolicyDefault::Deny,
        },
        root,
    };
    let bindings = BindingTable {
        default_agent: AgentSettings {
            harness: settings.agent,
            provider: settings.provider,
            model: settings.model,
            effort: settings.effort,
            fallbacks: settings.fallbacks,
            ..AgentSettings::default()
        },
        nodes: compiler.bound_nodes,
        size: settings.size,
        require_approval: settings.require_approval.or(order.default_approval),
        end_on_stall: settings.end_on_stall,
        keep_ignored: settings.keep_ignored,
        deliver_ignored: settings.deliver_ignored,
        budget: settings.budget,
    };
    let compiled = Compiled {
        bindings,
        environment: settings.environment,
        origins: compiler.origins,
    };
    Ok((graph, compiled))
}

#[cfg(test)]
mod tests;
