//! Every provider but Bedrock, through genai.

use std::time::Duration;

use futures_util::StreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, ChatStreamEvent, StopReason, Usage};
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, ModelIden, ServiceTarget, webc};
use http::{HeaderMap, StatusCode, header};
use url::Url;

use ftl_core::domain::provider::{ANTHROPIC_AUTH_TOKEN, Provider};
use ftl_core::trusted::secrets::Credential;

use super::{MAX_REPLY_BYTES, MAX_TOKENS, Message, ModelError, ModelName, OnText, Reply, too_long};
use crate::http::{Http, causes};

/// The wait before each retry, unless the server names its own.
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];
/// A server that asks for more patience than this is not asked again.
const MAX_WAIT: Duration = Duration::from_secs(20);
const MAX_DETAIL_CHARACTERS: usize = 300;

#[derive(Clone)]
pub struct Direct {
    pub url: Url,
    pub key: Option<Credential>,
    pub http: Http,
}

impl Direct {
    pub async fn ask(
        &self,
        name: &ModelName,
        system: &str,
        messages: &[Message],
        mut on_text: Option<OnText<'_>>,
        limit: Duration,
    ) -> Result<Reply, ModelError> {
        // The caller's own limit comes first, and has the better message.
        let http = self.http.client_with_limit(&self.url, limit * 2)?;
        let client = Client::builder()
            .with_reqwest(http)
            .build()
            .map_err(|error| self.explain(&error))?;
        let messages = messages.iter().map(|message| match message {
            Message::User(text) => ChatMessage::user(text.as_str()),
            Message::Assistant(text) => ChatMessage::assistant(text.as_str()),
        });
        let request = ChatRequest::new(messages.collect()).with_system(system);
        let mut backoff = BACKOFF.into_iter();
        loop {
            let result = match &mut on_text {
                Some(on_text) => self.stream(&client, name, request.clone(), *on_text).await,
                None => self.complete(&client, name, request.clone()).await,
            };
            // A status comes before any text, so nothing is shown twice.
            let wait = match &result {
                Err(ModelError::Status {
                    status,
                    retry_after,
                    ..
                }) if *status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => {
                    backoff.next().map(|wait| retry_after.unwrap_or(wait))
                }
                _ => None,
            };
            match wait.filter(|wait| *wait <= MAX_WAIT) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return result,
            }
        }
    }

    async fn complete(
        &self,
        client: &Client,
        name: &ModelName,
        request: ChatRequest,
    ) -> Result<Reply, ModelError> {
        let response = client
            .exec_chat(self.target(name), request, Some(&self.options()))
            .await;
        let response = response.map_err(|error| self.explain(&error))?;
        Ok(reply(
            response.content.texts().concat(),
            Some(response.usage),
            response.stop_reason,
        ))
    }

    async fn stream(
        &self,
        client: &Client,
        name: &ModelName,
        request: ChatRequest,
        on_text: OnText<'_>,
    ) -> Result<Reply, ModelError> {
        let options = self.options().with_capture_usage(true);
        let response = client
            .exec_chat_stream(self.target(name), request, Some(&options))
            .await;
        let mut events = response.map_err(|error| self.explain(&error))?.stream;
        let mut text = String::new();
        while let Some(event) = events.next().await {
            match event.map_err(|error| self.explain(&error))? {
                ChatStreamEvent::Chunk(chunk)
                    if text.len() + chunk.content.len() > MAX_REPLY_BYTES =>
                {
                    return Err(too_long());
                }
                ChatStreamEvent::Chunk(chunk) => {
                    on_text(&chunk.content);
                    text += &chunk.content;
                }
                ChatStreamEvent::End(end) => {
                    return Ok(reply(text, end.captured_usage, end.captured_stop_reason));
                }
                _ => {}
            }
        }
        Err(ModelError::Malformed("it broke off"))
    }

    /// Leaves nothing for genai to look up in the environment.
    #[expect(clippy::disallowed_methods, reason = "the key goes to its provider")]
    fn target(&self, name: &ModelName) -> ServiceTarget {
        let kind = match name.provider {
            Provider::Anthropic => AdapterKind::Anthropic,
            Provider::OpenAi => AdapterKind::OpenAI,
            Provider::Gemini => AdapterKind::Gemini,
            Provider::OpenRouter => AdapterKind::OpenRouter,
            Provider::Bedrock => AdapterKind::BedrockApi,
            Provider::Ollama => AdapterKind::Ollama,
        };
        ServiceTarget {
            endpoint: Endpoint::from_owned(self.url.as_str()),
            auth: AuthData::from_single(self.key.as_ref().map_or("", Credential::expose)),
            model: ModelIden::new(kind, name.id.as_str()),
        }
    }

    #[expect(clippy::disallowed_methods, reason = "the token goes to its provider")]
    fn options(&self) -> ChatOptions {
        let options = ChatOptions::default().with_max_tokens(MAX_TOKENS);
        match self
            .key
            .as_ref()
            .filter(|key| key.name() == ANTHROPIC_AUTH_TOKEN)
        {
            Some(token) => {
                options.with_extra_headers(("authorization", format!("Bearer {}", token.expose())))
            }
            None => options,
        }
    }

    /// genai's own messages quote the whole request.
    fn explain(&self, error: &genai::Error) -> ModelError {
        use genai::Error::{HttpError, WebModelCall, WebStream};
        let malformed = ModelError::Malformed("it is not what this provider's API sends");
        match error {
            HttpError {
                status,
                body,
                headers,
                ..
            }
            | WebModelCall {
                webc_error:
                    webc::Error::ResponseFailedStatus {
                        status,
                        body,
                        headers,
                    },
                ..
            } => self.refusal(*status, body, headers),
            WebModelCall {
                webc_error: webc::Error::Reqwest(error),
                ..
            } => ModelError::Unreachable(causes(error)),
            WebStream { error, .. } => match (error.downcast_ref(), error.downcast_ref()) {
                (Some(inner), _) => self.explain(inner),
                (_, Some(error)) => ModelError::Unreachable(causes(error)),
                _ => malformed,
            },
            _ => malformed,
        }
    }

    fn refusal(&self, status: StatusCode, body: &str, headers: &HeaderMap) -> ModelError {
        let body: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
        let places = ["/error/message", "/error", "/message"];
        let detail = places
            .iter()
            .find_map(|place| body.pointer(place)?.as_str());
        let mut detail = detail.unwrap_or_default().to_owned();
        if let Some(key) = &self.key {
            #[expect(
                clippy::disallowed_methods,
                reason = "the key is removed from the message"
            )]
            let value = key.expose();
            detail = detail.replace(value, key.name());
        }
        detail = detail.chars().take(MAX_DETAIL_CHARACTERS).collect();
        if let (Some(key), 401 | 403) = (&self.key, status.as_u16()) {
            detail += &format!(" (check {})", key.name());
        }
        let seconds = headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        ModelError::Status {
            status,
            detail,
            retry_after: seconds.map(Duration::from_secs),
        }
    }
}

fn reply(text: String, usage: Option<Usage>, stop: Option<StopReason>) -> Reply {
    let usage = usage.unwrap_or_default();
    let count = |tokens: Option<i32>| tokens?.try_into().ok();
    Reply {
        text,
        input_tokens: count(usage.prompt_tokens),
        output_tokens: count(usage.completion_tokens),
        is_cut_short: stop.is_some_and(|reason| reason.is_max_tokens()),
    }
}
