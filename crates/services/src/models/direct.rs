//! Calls a provider's HTTP API through the genai crate. Every provider but Bedrock is reached this
//! way.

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
/// The longest wait before a retry. If the server asks for more, the call fails.
const MAX_WAIT: Duration = Duration::from_secs(20);
const MAX_DETAIL_CHARACTERS: usize = 300;

/// The address and key of a provider's HTTP API.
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
        // The client's limit is doubled so that the caller's, which has the better message, expires
        // first.
        let http = self.http.client_with_limit(&self.url, limit * 2)?;
        let client = Client::builder()
            .with_reqwest(http)
            .build()
            .map_err(|error| self.convert_error(&error))?;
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
            // An error status arrives before any text, so a retry never shows text twice.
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
        let response = response.map_err(|error| self.convert_error(&error))?;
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
        let mut events = response.map_err(|error| self.convert_error(&error))?.stream;
        let mut text = String::new();
        while let Some(event) = events.next().await {
            match event.map_err(|error| self.convert_error(&error))? {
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
        Err(ModelError::Malformed("it stopped before the end"))
    }

    /// Gives genai the endpoint, key and model in full, so that it reads none from the environment.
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

    /// Converts an error of genai's. Its own message is not used, because it quotes the whole
    /// request.
    fn convert_error(&self, error: &genai::Error) -> ModelError {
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
            } => self.status_error(*status, body, headers),
            WebModelCall {
                webc_error: webc::Error::Reqwest(error),
                ..
            } => ModelError::Unreachable(causes(error)),
            WebStream { error, .. } => match (error.downcast_ref(), error.downcast_ref()) {
                (Some(inner), _) => self.convert_error(inner),
                (_, Some(error)) => ModelError::Unreachable(causes(error)),
                _ => malformed,
            },
            _ => malformed,
        }
    }

    /// Builds the error for a failed HTTP status, with the key removed from the server's message.
    fn status_error(&self, status: StatusCode, body: &str, headers: &HeaderMap) -> ModelError {
        let body: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
        let pointers = ["/error/message", "/error", "/message"];
        let detail = pointers
            .iter()
            .find_map(|pointer| body.pointer(pointer)?.as_str());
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
