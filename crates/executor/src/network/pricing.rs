//! Chooses the price of one model call.

use zeroshot_agents::{AgentRegistry, list_cost};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::plan::Model;
use zeroshot_protocol::usage::Usd;
use zeroshot_proxy::model::Call;

/// Returns the first of these that is known: the operator's price for the call's model, the cost
/// that the provider states, the list price, and the operator's price for the node's own model.
pub fn price_call(registry: &AgentRegistry, agent: &AnsweringAgent, call: &Call) -> Option<Usd> {
    let at_operators_price = |model: &Model| {
        let price = registry.price(agent.provider, model)?;
        Some(price.cost_of(call.tokens))
    };
    let at_list_price = || {
        let model = call
            .answering_model
            .as_ref()
            .or(call.requested_model.as_ref());
        let model = model.filter(|_| !call.is_fast)?;
        list_cost(model.as_str(), call.tokens, call.long_cache_write_tokens)
    };
    let mut names = Vec::from_iter(call.answering_model.iter().chain(&call.requested_model));
    // The operator may have priced an alias, which the CLI resolves before it calls.
    if names
        .iter()
        .any(|name| name.as_str().contains(agent.model.as_str()))
    {
        names.push(&agent.model);
    }
    names
        .into_iter()
        .find_map(at_operators_price)
        .or(call.cost_usd)
        .or_else(at_list_price)
        .or_else(|| at_operators_price(&agent.model))
}
