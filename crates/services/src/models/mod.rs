//! Asks a language model, from the host. It is given no tools, so all it can do is answer.

mod direct;
mod provider;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use url::Url;

use ftl_core::trusted::secrets::Credential;

use crate::aws::{Aws, Conversation};
use crate::http::{Http, HttpError};

pub use self::provider::ModelName;

const MAX_TOKENS: u32 = 8192;
/// Far more than `MAX_TOKENS` can spell.
const MAX_REPLY_BYTES: usize = 256 << 10;
pub const TIMEOUT_VARIABLE: &str = "FTL_MODEL_TIMEOUT";

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(
        "`{0}` is not a model's name: write PROVIDER/MODEL, with anthropic, openai, gemini, openrouter, bedrock or ollama"
    )]
    BadName(String),
    #[error("{0} is not an http:// or https:// URL")]
    BadAddress(&'static str),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    #[error("it answered {status}{}{detail}", if detail.is_empty() { "" } else { ": " })]
    Status {
        status: http::StatusCode,
        detail: String,
        retry_after: Option<Duration>,
    },
    #[error("{0}")]
    Aws(String),
    #[error("its reply is malformed: {0}")]
    Malformed(&'static str),
    #[error("it did not finish within {} s; {TIMEOUT_VARIABLE} allows more", .0.as_secs())]
    Timeout(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    User(String),
    Assistant(String),
}

#[derive(Default)]
pub struct Reply {
    pub text: String,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Whether it ran into the limit on tokens.
    pub is_cut_short: bool,
}

/// Takes each piece of a streamed reply.
pub type OnText<'a> = &'a mut dyn FnMut(&str);

/// A model, and all that it takes to reach it.
#[derive(Clone)]
pub struct Connection {
    name: ModelName,
    route: Route,
}

#[derive(Clone)]
enum Route {
    Direct(direct::Direct),
    Bedrock(Arc<dyn Aws>),
}

impl Connection {
    pub fn direct(
        name: ModelName,
        key: Option<Credential>,
        http: Http,
        host_env: &BTreeMap<String, String>,
    ) -> Result<Self, ModelError> {
        let url: Url = provider::address(name.provider, host_env)?;
        let route = Route::Direct(direct::Direct { url, key, http });
        Ok(Self { name, route })
    }

    pub fn bedrock(name: ModelName, aws: Arc<dyn Aws>) -> Self {
        let route = Route::Bedrock(aws);
        Self { name, route }
    }

    pub fn name(&self) -> &ModelName {
        &self.name
    }

    /// Streams if there is an `on_text`. `limit` is for the whole call, retries included.
    pub async fn ask(
        &self,
        system: &str,
        messages: &[Message],
        on_text: Option<OnText<'_>>,
        limit: Duration,
    ) -> Result<Reply, ModelError> {
        let call = async {
            match &self.route {
                Route::Direct(direct) => {
                    direct
                        .ask(&self.name, system, messages, on_text, limit)
                        .await
                }
                Route::Bedrock(aws) => {
                    converse(aws.clone(), &self.name, system, messages, on_text).await
                }
            }
        };
        let reply = tokio::time::timeout(limit, call)
            .await
            .map_err(|_| ModelError::Timeout(limit))??;
        match reply.text.trim().len() {
            0 => Err(ModelError::Malformed("it holds no text")),
            1..=MAX_REPLY_BYTES => Ok(reply),
            _ => Err(too_long()),
        }
    }
}

fn too_long() -> ModelError {
    ModelError::Malformed("it is over the limit of 256 KiB")
}

/// The call blocks, so it gets a thread that can be left behind.
async fn converse(
    aws: Arc<dyn Aws>,
    name: &ModelName,
    system: &str,
    messages: &[Message],
    mut on_text: Option<OnText<'_>>,
) -> Result<Reply, ModelError> {
    let turns = messages.iter().cloned().map(|message| match message {
        Message::User(text) => (true, text),
        Message::Assistant(text) => (false, text),
    });
    let model = name.id.clone();
    let system = system.to_owned();
    let turns = Vec::from_iter(turns);
    let (piece_sender, mut pieces) = tokio::sync::mpsc::unbounded_channel::<String>();
    let (end_sender, end) = tokio::sync::oneshot::channel();
    let streams = on_text.is_some();
    std::thread::spawn(move || {
        let conversation = Conversation {
            model: &model,
            system: &system,
            turns: &turns,
            max_tokens: MAX_TOKENS,
        };
        let mut forward = |piece: &str| drop(piece_sender.send(piece.into()));
        let _ =
            end_sender.send(aws.converse(&conversation, streams.then_some(&mut forward as OnText)));
    });
    while let Some(piece) = pieces.recv().await {
        on_text.iter_mut().for_each(|on_text| on_text(&piece));
    }
    let reply = end
        .await
        .map_err(|_| ModelError::Malformed("it broke off"))?;
    let reply = reply.map_err(|error| ModelError::Aws(error.to_string()))?;
    Ok(Reply {
        text: reply.text,
        input_tokens: reply.input_tokens,
        output_tokens: reply.output_tokens,
        is_cut_short: reply.is_cut_short,
    })
}
