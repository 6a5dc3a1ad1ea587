//! Decides from its host and path whether a request is a call to a model.

use http::request::Parts;
use http::{Method, header};
use percent_encoding::percent_decode_str;

use crate::domain::host::Host;
use crate::domain::provider::Provider;
use crate::trusted::proxy::exchange::OVERRIDE_HEADERS;
use crate::trusted::proxy::rule::has_parent_segment;

/// The ends of the paths that cost no tokens, although they take a POST.
const FREE_PATHS: [&str; 8] = [
    "/count_tokens",
    "/count-tokens",
    ":counttokens",
    "/responses/input_tokens",
    "/files",
    "/moderations",
    "/cancel",
    "/oauth/token",
];
/// The ends of the paths that start work whose usage is in no reply to that request.
const DEFERRED_PATHS: [&str; 3] = ["/messages/batches", ":batchgeneratecontent", "/realtime"];
/// The ends of the paths of the APIs that FTL knows, each before any that it ends with.
const KNOWN_PATHS: [(&str, Api); 12] = [
    ("/chat/completions", Api::ChatCompletions),
    (":generatecontent", Api::ModelInPath),
    (":streamgeneratecontent", Api::ModelInPath),
    (":embedcontent", Api::Embeddings),
    (":batchembedcontents", Api::Embeddings),
    ("/embeddings", Api::Embeddings),
    ("/messages", Api::ModelInBody),
    ("/responses", Api::ModelInBody),
    ("/responses/compact", Api::ModelInBody),
    ("/completions", Api::ModelInBody),
    ("/api/chat", Api::ModelInBody),
    ("/api/generate", Api::ModelInBody),
];
/// What follows `/model/ID/` in a call to Bedrock.
const BEDROCK_ACTIONS: [&str; 4] = [
    "invoke",
    "invoke-with-response-stream",
    "converse",
    "converse-stream",
];

/// What a host is to the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostKind {
    /// A provider whose API FTL knows.
    Provider,
    /// Another host that the agent's key goes to. Any request there may be a call to a model.
    Agents,
    /// The host of one of the project's secrets, which may have nothing to do with models.
    Secrets,
}

/// The kinds of API that the meter treats differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    ChatCompletions,
    Embeddings,
    /// Gemini and Bedrock.
    ModelInPath,
    /// Messages, Responses and the like. Other services use these paths too.
    ModelInBody,
    Unknown,
}

/// What the meter does with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Free,
    Counted(Api),
    /// It may cost money that no reply will show, so a budget forbids it.
    Uncountable,
}

/// Whether `host` is that of a provider whose API FTL knows.
pub fn is_provider(host: &Host) -> bool {
    let name = host.name().unwrap_or_default();
    // Bedrock's control plane starts batches and training.
    let is_control_plane = name.starts_with("bedrock.") && name.ends_with(".amazonaws.com");
    is_control_plane || Provider::ALL.iter().any(|one| one.facts().is_at(name))
}

impl Route {
    /// `uploads` says that the request has a body or opens a WebSocket.
    pub fn of(kind: HostKind, head: &Parts, uploads: bool) -> Self {
        if !uploads && head.method != Method::POST {
            return Self::Free;
        }
        let path = plain_path(head.uri.path());
        let api = api_at(&path);
        // No service takes a form at these paths, and a model's server may ignore the content type.
        let is_only_for_models = matches!(api, Api::ChatCompletions | Api::ModelInPath);
        let is_call = head.method == Method::POST && is_only_for_models;
        if kind == HostKind::Secrets && is_upload(head) && !is_call {
            return Self::Free;
        }
        let is_deferred = DEFERRED_PATHS.iter().any(|end| path.ends_with(end));
        if kind == HostKind::Secrets && api == Api::Unknown && !is_deferred {
            return Self::Free;
        }
        let content_type = head.headers.get(header::CONTENT_TYPE);
        let is_grpc = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
        if is_deferred || is_grpc || head.headers.contains_key(header::UPGRADE) {
            return Self::Uncountable;
        }
        match api {
            Api::Unknown if is_free(kind, &path) => Self::Free,
            Api::Unknown if kind == HostKind::Provider || path.ends_with("/batches") => {
                Self::Uncountable
            }
            _ => Self::Counted(api),
        }
    }
}

/// Whether a request stores something or sends a form with files, as no call to a model does.
fn is_upload(head: &Parts) -> bool {
    let has = |name: &str| head.headers.contains_key(name);
    let stores = head.method == Method::PUT || head.method == Method::PATCH;
    let content_type = head.headers.get(header::CONTENT_TYPE);
    let content_type = content_type.map(|it| it.as_bytes().to_ascii_lowercase());
    let is_multipart = content_type.is_some_and(|it| it.starts_with(b"multipart/"));
    (stores || is_multipart) && !has("upgrade") && !OVERRIDE_HEADERS.into_iter().any(has)
}

/// Returns a path decoded, in lower case, and without the empty parts that a server may ignore.
pub(super) fn plain_path(path: &str) -> String {
    let path = percent_decode_str(path).decode_utf8_lossy();
    let names = path.split('/').filter(|name| !matches!(*name, "" | "."));
    let path: String = names.flat_map(|name| ["/", name]).collect();
    path.to_ascii_lowercase()
}

fn api_at(path: &str) -> Api {
    let action = path.rsplit('/').next().unwrap_or_default();
    if path.contains("/model/") && BEDROCK_ACTIONS.contains(&action) {
        return Api::ModelInPath;
    }
    let known = KNOWN_PATHS.iter().find(|(end, _)| path.ends_with(end));
    known.map_or(Api::Unknown, |&(_, api)| api)
}

fn is_free(kind: HostKind, path: &str) -> bool {
    // A server may stop reading at one of these, and so see another path.
    let is_ambiguous = has_parent_segment(path) || path.contains([';', '?', '#', '\\', '\0', '%']);
    // Claude Code's settings and events are under `/api`, as is OpenRouter's whole API.
    let is_housekeeping =
        kind == HostKind::Provider && path.starts_with("/api/") && !path.starts_with("/api/v1/");
    !is_ambiguous && (is_housekeeping || FREE_PATHS.iter().any(|end| path.ends_with(end)))
}

/// Returns the model that a plain path names, as Bedrock's, Gemini's and Azure's do.
pub(super) fn model_in(path: &str) -> Option<&str> {
    if let Some((_, rest)) = path.split_once("/model/") {
        return Some(rest.rsplit_once('/')?.0);
    }
    if let Some((_, rest)) = path.split_once("/models/") {
        return Some(rest.rsplit_once(':')?.0);
    }
    deployment_in(path)
}

/// Returns the name of the Azure deployment in a plain path.
pub(super) fn deployment_in(path: &str) -> Option<&str> {
    path.split_once("/deployments/")?.1.split('/').next()
}
