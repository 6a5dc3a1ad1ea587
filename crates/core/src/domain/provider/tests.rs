use std::collections::HashMap;

use super::*;
use crate::domain::host::Host;

#[test]
fn each_row_agrees_with_itself() {
    for row in TABLE {
        let host = row.host;
        assert_eq!(row.url.split('/').nth(2), Some(host));
        assert!(row.is_at(host), "{host}");
        assert_eq!(
            row.own_keys.is_empty(),
            row.small_model.is_empty(),
            "{host}"
        );
        if !row.agent_keys.is_empty() || !row.own_keys.is_empty() {
            assert!(row.url.starts_with("https://"), "a key goes to {host}");
            assert!(host.parse::<Host>().is_ok(), "{host}");
        }
        if row.agent_keys.is_empty() {
            assert!(
                row.agent_hosts.is_empty() && row.gateway_variable.is_empty(),
                "{host}"
            );
        } else if let Some(first) = row.url_variables.first() {
            // FTL and the agent must send one key to the same gateway.
            assert_eq!(*first, row.gateway_variable);
        }
        for own in row.agent_hosts.iter().chain([&host]) {
            assert!(!row.is_regional || own.contains(DEFAULT_REGION), "{own}");
        }
    }
}

#[test]
fn no_variable_host_or_prefix_belongs_to_two_providers() {
    let mut owners = HashMap::new();
    for (index, row) in TABLE.into_iter().enumerate() {
        let single = [row.host, row.prefix, row.gateway_variable];
        let lists = [
            row.agent_keys,
            row.own_keys,
            row.unused_keys,
            row.url_variables,
            row.agent_hosts,
        ];
        let names = lists.concat().into_iter().chain(single);
        for name in names.filter(|name| !name.is_empty()) {
            assert_eq!(*owners.entry(name).or_insert(index), index, "{name}");
        }
    }
}

#[test]
fn ftl_can_ask_exactly_the_providers_with_a_prefix() {
    let rows = TABLE.into_iter().filter(|row| !row.prefix.is_empty());
    assert_eq!(
        Vec::from_iter(rows.map(|row| row.prefix)),
        Provider::ALL.map(|provider| provider.facts().prefix)
    );
}

#[test]
fn no_default_model_has_a_last_day() {
    for row in TABLE {
        for model in [row.agent_model, row.small_model] {
            assert_eq!(retirement_of(model), None, "{model}");
        }
    }
    assert_eq!(retirement_of("openai/GPT-4o"), Some("2027-01-14"));
}

#[test]
fn only_a_regional_provider_is_in_other_regions() {
    assert!(BEDROCK.is_at("bedrock-runtime.eu-west-1.amazonaws.com"));
    assert!(!BEDROCK.is_at("bedrock.eu-west-1.amazonaws.com"));
    assert!(!KIRO.is_at("runtime.eu-west-1.kiro.dev"));
}

/// These lists decide what stays out of a sandbox, so a change to one must be deliberate.
#[test]
fn the_lists_that_guard_a_sandbox_are_complete() {
    assert_eq!(
        agent_keys(),
        [
            "ANTHROPIC_API_KEY",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "ANTHROPIC_AUTH_TOKEN",
            "OPENAI_API_KEY",
            "AWS_BEARER_TOKEN_BEDROCK",
            "KIRO_API_KEY"
        ]
    );
    assert_eq!(
        Vec::from_iter(host_only_keys()),
        [
            "GEMINI_API_KEY",
            "GOOGLE_API_KEY",
            "OPENROUTER_API_KEY",
            "OLLAMA_API_KEY"
        ]
    );
    assert_eq!(
        Vec::from_iter(agent_url_variables()),
        [
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_API_BASE",
            "OPENAI_BASE_URL",
            "OPENAI_API_BASE",
            "AIDER_OPENAI_API_BASE"
        ]
    );
}
