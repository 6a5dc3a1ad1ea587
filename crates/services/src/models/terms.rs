//! What a request asks for besides its text, and what FTL gives up when a server refuses it.

use serde_json::{Map, Value, json};

use ftl_core::domain::provider::Provider;

use super::ModelError;

/// The default limit on a reply. A model's reasoning counts against it.
const ROOMY_TOKENS: u32 = 32_000;
/// The default for a local model, where each token of context takes the user's memory.
const LOCAL_TOKENS: u32 = 16_384;
/// The limit for a model that refuses the default. Nearly every model allows it.
const MODEST_TOKENS: u32 = 4096;

/// The options of one request.
#[derive(Clone)]
pub(super) struct Terms {
    /// The JSON schema that the server is asked to hold the reply to.
    pub schema: Option<Value>,
    pub max_tokens: u32,
    /// Whether to use OpenAI's Responses API in place of chat completions.
    pub uses_responses: bool,
    may_lower_tokens: bool,
    provider: Provider,
}

impl Terms {
    /// `max_tokens` is the user's own limit, which is never lowered.
    pub fn new(provider: Provider, schema: Option<&Value>, max_tokens: Option<u32>) -> Self {
        let default = match provider {
            Provider::Ollama => LOCAL_TOKENS,
            _ => ROOMY_TOKENS,
        };
        Self {
            schema: schema.map(portable),
            max_tokens: max_tokens.unwrap_or(default),
            uses_responses: false,
            may_lower_tokens: max_tokens.is_none(),
            provider,
        }
    }

    /// Changes the option that `error` most likely objects to. Each changes at most once. Returns
    /// false if asking again would not help.
    pub fn give_way(&mut self, error: &ModelError) -> bool {
        let Some((status, detail)) = error.rejection() else {
            return false;
        };
        let detail = detail.to_ascii_lowercase().replace(['_', ' '], "");
        let mentions = |words: &[&str]| words.iter().any(|word| detail.contains(word));
        let is_invalid = matches!(status, 400 | 422);
        if self.provider == Provider::OpenAi
            && !self.uses_responses
            && mentions(&["v1/responses", "notachatmodel"])
        {
            self.uses_responses = true;
            return true;
        }
        // OpenRouter answers 402 if the account could not pay for a reply of the greatest length.
        if self.may_lower_tokens
            && (is_invalid || status == 402)
            && mentions(&[
                "maxtokens",
                "maxcompletiontokens",
                "maxoutputtokens",
                "maximumtokens",
                "maximumcontextlength",
            ])
        {
            self.may_lower_tokens = false;
            self.max_tokens = MODEST_TOKENS;
            return true;
        }
        (is_invalid || mentions(&["schema", "responseformat"])) && self.schema.take().is_some()
    }
}

/// Rewrites a JSON schema in the subset that every provider's structured output takes: no bounds,
/// no `oneOf`, and no optional or extra property. The caller still checks the reply in full.
fn portable(schema: &Value) -> Value {
    let mut kept = Map::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let (keyword, value) = match keyword.as_str() {
            "type" | "enum" | "description" | "$ref" => (keyword.as_str(), value.clone()),
            "const" => ("enum", json!([value])),
            "items" => ("items", portable(value)),
            "oneOf" | "anyOf" => {
                let choices = value.as_array().into_iter().flatten();
                ("anyOf", choices.map(portable).collect())
            }
            "properties" | "$defs" => {
                let members = value.as_object().into_iter().flatten();
                let members = members.map(|(name, member)| (name.clone(), portable(member)));
                (keyword.as_str(), members.collect())
            }
            _ => continue,
        };
        kept.insert(keyword.into(), value);
    }
    if let Some(properties) = schema["properties"].as_object() {
        kept.insert("required".into(), properties.keys().cloned().collect());
        kept.insert("additionalProperties".into(), false.into());
    }
    kept.into()
}
