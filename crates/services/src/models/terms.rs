//! What a request asks for besides its text, and what FTL gives up when a server refuses it.

use serde_json::{Map, Value, json};

use ftl_core::domain::provider::Provider;

use super::ModelError;

/// The default limit on a reply. A model's reasoning counts against it.
const ROOMY_TOKENS: u32 = 32_000;
/// The default for a local model, where each token of context takes the user's memory.
const LOCAL_TOKENS: u32 = 16_384;
/// The limits to try in turn on a model that refuses the default. Nearly every model allows the last.
const LOWER_TOKENS: [u32; 2] = [8192, 4096];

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

    /// Changes the option that `error` most likely objects to. No change is ever undone, so the
    /// attempts come to an end. Returns false if asking again would not help.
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
        if (is_invalid || status == 402)
            && mentions(&[
                "maxtokens",
                "maxcompletiontokens",
                "maxoutputtokens",
                "maximumtokens",
                "maximumcontextlength",
            ])
            && self.lower_tokens(&LOWER_TOKENS)
        {
            return true;
        }
        if (is_invalid || mentions(&["schema", "responseformat"])) && self.schema.take().is_some() {
            return true;
        }
        // Gateways and local servers refuse these options in many words, so try the plainest request.
        // Only Ollama answers 500 to a request that is too much for it; elsewhere that is an outage.
        let is_too_much =
            matches!(status, 413 | 501) || (status == 500 && self.provider == Provider::Ollama);
        if is_invalid || is_too_much || mentions(&["requesttoolarge"]) {
            let had_schema = self.schema.take().is_some();
            return self.lower_tokens(&LOWER_TOKENS[..1]) || had_schema;
        }
        false
    }

    /// Moves to the first of `limits` that is below the present one. Returns whether it moved.
    fn lower_tokens(&mut self, limits: &[u32]) -> bool {
        let lower = limits.iter().find(|&&limit| limit < self.max_tokens);
        let lower = lower.filter(|_| self.may_lower_tokens);
        lower.inspect(|&&limit| self.max_tokens = limit).is_some()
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
