//! Reads what a call asks for: which model, and how much it can write.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use serde::de::IgnoredAny;

use super::fields::Fields;
use super::route::{Api, HostKind, deployment_in, model_in, plain_path};

const MAX_MODEL_NAME: usize = 256;
const MAX_MODELS: usize = 32;
const USAGE_OPTION: &[u8] = br#","stream_options":{"include_usage":true}"#;

/// What the meter needs to know of a call before it is sent.
#[derive(Clone, Debug)]
pub(super) struct ModelRequest {
    /// Every model that may answer it.
    pub models: Vec<String>,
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
    /// Whether the API is known and the body does not parse, so that it may ask for anything.
    pub is_unreadable: bool,
    omits_usage: bool,
}

impl ModelRequest {
    /// Returns None if the request is to some other service with a path like a model's.
    pub fn read(kind: HostKind, api: Api, path: &str, body: &[u8]) -> Option<Self> {
        // A repeated key is an error here, so the provider cannot see another model than this does.
        let fields = serde_json::from_slice::<Fields>(body).ok();
        let may_name_model = match &fields {
            Some(fields) => fields.model.is_some() || fields.models.is_some(),
            None => may_hide_model(api, body),
        };
        let is_unreadable = fields.is_none() && api != Api::Unknown;
        let fields = fields.unwrap_or_default();
        let path = plain_path(path);
        let in_path = model_in(&path).map(String::from);
        let is_in_doubt = matches!(api, Api::ModelInBody | Api::Embeddings);
        if kind == HostKind::Secrets && is_in_doubt && !may_name_model && in_path.is_none() {
            return None;
        }
        let max_output = match api {
            Api::Embeddings => 0,
            _ => fields.max_output(&path),
        };
        let mut models = Vec::new();
        if api != Api::ModelInPath {
            // Azure runs the deployment's model, whatever the body names.
            models.extend(deployment_in(&path).map(String::from));
            models.extend(fields.model);
            models.extend(fields.models.unwrap_or_default());
        }
        if models.is_empty() {
            models.extend(in_path);
        }
        if models.len() > MAX_MODELS || models.iter().any(|name| name.len() > MAX_MODEL_NAME) {
            models.clear();
        }
        let is_streamed = match api {
            Api::ModelInPath => path.ends_with("-stream") || path.contains(":stream"),
            _ => fields.stream == Some(true),
        };
        let asks_for_usage = fields.stream_options.and_then(|it| it.include_usage) == Some(true);
        let mut service = fields.service_tier.iter().chain(&fields.speed);
        Some(Self {
            models,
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
            is_unreadable,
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

/// Whether a server could find a model's name in a body that is not valid as [`Fields`].
fn may_hide_model(api: Api, body: &[u8]) -> bool {
    if let Ok(object) = serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(body) {
        return object.contains_key("model") || object.contains_key("models");
    }
    // A lenient server takes a byte order mark, UTF-16, `NaN` or text after the object.
    let is_text = |byte: &&u8| byte.is_ascii_graphic();
    let starts_as_object = body.iter().find(is_text) == Some(&b'{');
    body.contains_str(r#""model""#) || (starts_as_object && api != Api::Unknown)
}
