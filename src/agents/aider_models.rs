//! Tells Aider about models that are newer than its own tables.
//!
//! Left alone, it finds no provider for such a name, sends a temperature that the model refuses,
//! allows 4,096 tokens of output, and has whole files rewritten.

use serde_json::json;

use ftl_core::domain::provider::{ANTHROPIC, ProviderFacts};

/// Each family of models, with the first version that FTL describes.
const FIRST_DESCRIBED: [(&str, [u32; 2]); 2] = [("claude-", [4, 5]), ("gpt-", [5, 3])];
/// The limits that FTL assumes for those models.
const INPUT_TOKENS: u32 = 200_000;
const OUTPUT_TOKENS: u32 = 64_000;

/// Returns the name to give Aider for `model`. A bare name that is not the provider's stays as it
/// is unless there is a gateway, since it may be Aider's short name for another provider's model.
pub fn full_name(model: &str, provider: &ProviderFacts, has_gateway: bool) -> String {
    let prefix = provider.prefix;
    let lower = model.to_ascii_lowercase();
    let is_alias = provider.agent_aliases.contains(&lower.as_str()) || lower == "4o";
    match model.split_once('/') {
        Some((_, id)) => format!("{prefix}/{id}"),
        // Aider's own meaning of this name is retired.
        None if lower == "sonnet" => format!("{prefix}/{}", ANTHROPIC.agent_model),
        None if is_alias => lower,
        None if is_new(&lower) => format!("{prefix}/{model}"),
        None if has_gateway && !provider.serves(&lower) => format!("{prefix}/{model}"),
        None => model.into(),
    }
}

/// Returns the files that describe the model with the full name `name`, if it needs them. They go
/// in the home folder, so a project's own files outrank them.
pub fn files(name: &str, provider: &ProviderFacts) -> Vec<(&'static str, String)> {
    let id = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    if !is_new(&id) {
        return Vec::new();
    }
    let mut settings = json!({
        "name": name,
        "edit_format": "diff",
        "editor_edit_format": "editor-diff",
        "use_repo_map": true,
        "use_temperature": false,
        "accepts_settings": ["reasoning_effort", "thinking_tokens"],
    });
    // Only Anthropic's API demands a limit.
    if provider.prefix == ANTHROPIC.prefix {
        settings["extra_params"] = json!({"max_tokens": OUTPUT_TOKENS});
        settings["cache_control"] = json!(true);
    }
    let metadata = json!({name: {
        "litellm_provider": provider.prefix,
        "mode": "chat",
        "max_input_tokens": INPUT_TOKENS,
        "max_output_tokens": OUTPUT_TOKENS,
    }});
    vec![
        // JSON is also YAML.
        (".aider.model.settings.yml", json!([settings]).to_string()),
        (".aider.model.metadata.json", metadata.to_string()),
    ]
}

fn is_new(id: &str) -> bool {
    // Longer numbers are dates or sizes.
    let words = id.split(['-', '.']).filter(|word| word.len() <= 2);
    let mut numbers = words.filter_map(|word| word.parse::<u32>().ok());
    let major = numbers.next().unwrap_or(0);
    let is_dated = id.starts_with(&format!("gpt-{major}-"));
    let minor = numbers.next().filter(|_| !is_dated).unwrap_or(0);
    let is_later =
        |(family, first): &(&str, [u32; 2])| id.starts_with(family) && [major, minor] >= *first;
    FIRST_DESCRIBED.iter().any(is_later)
}
