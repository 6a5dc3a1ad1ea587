//! Reads what a call asks for: which model, and how much it can write.

use bstr::ByteSlice;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::route::{Api, HostKind, model_in, plain_path};

/// The output that a call is taken to allow, if it sets no limit.
const DEFAULT_MAX_OUTPUT: u64 = 128_000;
const MAX_MODEL_NAME: usize = 256;
const USAGE_OPTION: &[u8] = br#","stream_options":{"include_usage":true}"#;

/// What the meter needs to know of a call before it is sent.
#[derive(Clone, Debug)]
pub(super) struct ModelRequest {
    pub model: Option<String>,
    /// Whether the API is unknown and the request surely names no model.
    pub may_omit_model: bool,
    pub is_known_api: bool,
    pub bytes: u64,
    pub max_output: u64,
    pub is_streamed: bool,
    pub is_fast: bool,
    /// Whether it continues a conversation that the provider has stored.
    pub has_stored_input: bool,
    pub has_added_usage_option: bool,
    /// Whether the provider answers at once and does the work later.
    pub is_deferred: bool,
    omits_usage: bool,
}

/// The fields of a request's body that bear on its cost, in any API.
#[derive(Default, Deserialize)]
struct Fields {
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    background: Option<bool>,
    max_tokens: Option<f64>,
    max_completion_tokens: Option<f64>,
    max_output_tokens: Option<f64>,
    n: Option<f64>,
    #[serde(
        rename = "generationConfig",
        alias = "generation_config",
        alias = "inferenceConfig"
    )]
    config: Option<Config>,
    service_tier: Option<String>,
    speed: Option<String>,
    previous_response_id: Option<IgnoredAny>,
    conversation: Option<IgnoredAny>,
    #[serde(rename = "cachedContent", alias = "cached_content")]
    cached_content: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// Gemini's and Bedrock's place for the limits.
#[derive(Default, Deserialize)]
struct Config {
    #[serde(
        rename = "maxOutputTokens",
        alias = "max_output_tokens",
        alias = "maxTokens"
    )]
    max_output: Option<f64>,
    #[serde(rename = "candidateCount", alias = "candidate_count")]
    answers: Option<f64>,
}

impl ModelRequest {
    /// Returns None if the request is to some other service with a path like a model's.
    pub fn read(kind: HostKind, api: Api, path: &str, body: &[u8]) -> Option<Self> {
        // A repeated key is an error here, so the provider cannot see another model than this does.
        let fields = serde_json::from_slice::<Fields>(body).ok();
        let may_name_model = match &fields {
            Some(fields) => fields.model.is_some(),
            None => body.contains_str(r#""model""#),
        };
        let fields = fields.unwrap_or_default();
        let path = plain_path(path);
        let in_path = model_in(&path).map(String::from);
        let is_in_doubt = matches!(api, Api::ModelInBody | Api::Embeddings);
        if kind == HostKind::Secrets && is_in_doubt && !may_name_model && in_path.is_none() {
            return None;
        }
        let max_output = match api {
            Api::Embeddings => 0,
            _ => fields.max_output(),
        };
        let model = match api {
            Api::ModelInPath => in_path,
            _ => fields.model.or(in_path),
        };
        let is_streamed = match api {
            Api::ModelInPath => path.ends_with("-stream") || path.contains(":stream"),
            _ => fields.stream == Some(true),
        };
        let asks_for_usage = fields.stream_options.and_then(|it| it.include_usage) == Some(true);
        let mut service = fields.service_tier.iter().chain(&fields.speed);
        Some(Self {
            model: model.filter(|name| name.len() <= MAX_MODEL_NAME),
            may_omit_model: api == Api::Unknown && !may_name_model,
            is_known_api: api != Api::Unknown,
            bytes: body.len() as u64,
            max_output,
            is_streamed,
            is_fast: service.any(|name| name == "priority" || name == "fast"),
            has_stored_input: fields.previous_response_id.is_some()
                || fields.conversation.is_some()
                || fields.cached_content.is_some(),
            has_added_usage_option: false,
            is_deferred: fields.background == Some(true),
            omits_usage: api == Api::ChatCompletions && is_streamed && !asks_for_usage,
        })
    }

    /// Makes a Chat Completions stream end with its usage, which it does only if asked. The option
    /// goes last in the body, where it overrides one of the client's.
    pub fn ask_for_usage(&mut self, body: &mut Vec<u8>) {
        if self.omits_usage
            && let Some(end) = body.rfind_byte(b'}')
        {
            body.splice(end..end, USAGE_OPTION.iter().copied());
            self.has_added_usage_option = true;
        }
    }
}

/// Undoes [`ModelRequest::ask_for_usage`].
pub(super) fn without_usage_option(body: &[u8]) -> Vec<u8> {
    match body.rsplit_once_str(USAGE_OPTION) {
        Some((before, after)) => [before, after].concat(),
        None => body.into(),
    }
}

impl Fields {
    /// Returns the most tokens that all of the call's answers can have.
    fn max_output(&self) -> u64 {
        let config = self.config.as_ref();
        let limits = [
            self.max_tokens,
            self.max_completion_tokens,
            self.max_output_tokens,
            config.and_then(|config| config.max_output),
        ];
        let limit = limits.into_iter().flatten().map(|limit| limit as u64).max();
        // Some servers read a limit of 0 or -1 as none.
        let limit = limit.filter(|&limit| limit > 0);
        let answers = self.n.or(config.and_then(|config| config.answers));
        let answers = answers.map_or(1, |answers| answers as u64).max(1);
        limit.unwrap_or(DEFAULT_MAX_OUTPUT).saturating_mul(answers)
    }
}
