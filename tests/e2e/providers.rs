//! Each real agent CLI with each of its providers, whose base URLs point to the scripted model.

use crate::support::model::{self, Model};
use crate::support::*;

/// Asserts that the harness reaches each provider. A case is a provider, the path that the CLI must
/// request, and the header that must hold the key.
fn assert_reaches_providers(harness: &str, cases: &[(&str, &str, &str)]) {
    let target = Target::docker(&[]);
    let startup = "printf '#!/bin/sh\\necho tool says hi' > $ZEROSHOT_TOOLS/bin/own-tool; \
                   chmod +x $ZEROSHOT_TOOLS/bin/*";
    for (provider, path, header) in cases {
        let turns = json!([{"shell": "own-tool"}, {"answer": {"response": null}}]);
        let unsupported_tools = Vec::from_iter((*provider == "bedrock").then_some("web_search"));
        let model = Model::serve(json!({
            "rules": [{"name": "work", "turns": turns}],
            "unsupported_tools": unsupported_tools,
        }));
        let prefix = provider.to_uppercase();
        let mut fields = json!({
            format!("{prefix}_BASE_URL"): model.url,
            "AWS_REGION": "eu-west-1",
            "GATEWAY_API": "anthropic-messages",
        });
        let key = if *provider == "bedrock" {
            "AWS_BEARER_TOKEN_BEDROCK".into()
        } else {
            prefix + "_API_KEY"
        };
        fields[key] = json!(model::KEY);
        let id = if path.ends_with("messages") || harness == "claude" {
            "claude-sonnet-4-6"
        } else {
            "gpt-5.5"
        };
        let vendor = if id == "gpt-5.5" {
            "openai"
        } else {
            "anthropic"
        };
        let id = if *provider == "openrouter" {
            format!("{vendor}/{id}")
        } else {
            id.into()
        };
        let run = Run::of([Node::step("work", "")
            .by_agent(harness, provider, "Work.")
            .with_binding("model", json!(id))])
        .with("environment", json!({"startup": startup}))
        .with_param("connections", json!({*provider: fields}));
        let run = target.submit(&run);
        assert_contains(target.log_of_success(&run), "\n$ own-tool\ntool says hi");
        let request = &model.requests("work")[0];
        assert_eq!(
            request["path"].as_str().unwrap().split('?').next(),
            Some(*path),
            "{provider}"
        );
        assert_contains(&request["headers"][header], model::KEY);
        assert!(
            request["body"]["model"] == id || path.contains(&id),
            "{}",
            request["body"]["model"]
        );
        assert_contains(&request["body"], r#"effort":"high""#);
        assert_eq!(
            target.usage(&run)["total"]["inputTokens"],
            200,
            "{provider}"
        );
    }
}

#[test]
fn in_docker_claude_code_reaches_its_providers() {
    let cases = [
        ("anthropic", "/v1/messages", "x-api-key"),
        ("openrouter", "/v1/messages", "authorization"),
        (
            "bedrock",
            "/model/eu.anthropic.claude-sonnet-4-6/invoke-with-response-stream",
            "authorization",
        ),
        ("foundry", "/anthropic/v1/messages", "x-api-key"),
    ];
    assert_reaches_providers("claude", &cases);
}

#[test]
fn in_docker_codex_reaches_its_providers() {
    let cases = [
        ("openai", "/v1/responses", "authorization"),
        ("openrouter", "/v1/responses", "authorization"),
        ("bedrock", "/openai/v1/responses", "authorization"),
        ("foundry", "/openai/v1/responses", "authorization"),
    ];
    assert_reaches_providers("codex", &cases);
}

#[test]
fn in_docker_copilot_reaches_its_providers() {
    let cases = [
        ("anthropic", "/v1/messages", "x-api-key"),
        ("openai", "/v1/responses", "authorization"),
        ("openrouter", "/v1/responses", "authorization"),
        ("foundry", "/openai/v1/responses", "authorization"),
        ("gateway", "/v1/messages", "x-api-key"),
    ];
    assert_reaches_providers("copilot", &cases);
}
