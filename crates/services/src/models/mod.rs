//! Asks a language model from the host. The model gets no tools, so it can only answer with text.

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
/// The size limit for a reply, well above what `MAX_TOKENS` tokens can hold.
const MAX_REPLY_BYTES: usize = 256 << 10;
pub const TIMEOUT_VARIABLE: &str = "FTL_MODEL_TIMEOUT";

/// Why a model could not be asked, or gave no usable reply.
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

/// One message in a conversation with a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    User(String),
    Assistant(String),
}

/// A model's answer, with the tokens that it used.
#[derive(Default)]
pub struct Reply {
    pub text: String,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Whether the answer stopped at the limit on tokens.
    pub is_cut_short: bool,
}

/// A callback that receives each piece of a streamed reply.
pub type OnText<'a> = &'a mut dyn FnMut(&str);

/// A model, with the address and credentials for reaching it.
#[derive(Clone)]
pub struct ModelConnection {
    name: ModelName,
    route: Route,
}

#[derive(Clone)]
enum Route {
    Direct(direct::Direct),
    Bedrock(Arc<dyn Aws>),
}

impl ModelConnection {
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

    /// Asks the model, and streams the reply to `on_text` if that is given. `limit` covers the
    /// whole call, including retries.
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

/// Asks a model on Bedrock. That call blocks, so it runs on a thread of its own, which is abandoned
/// after a timeout.
async fn converse(
    aws: Arc<dyn Aws>,
    name: &ModelName,
    system: &str,
    messages: &[Message],
    mut on_text: Option<OnText<'_>>,
) -> Result<Reply, ModelError> {
    let model = name.id.clone();
    let system = system.to_owned();
    let messages = messages.to_vec();
    let (piece_sender, mut pieces) = tokio::sync::mpsc::unbounded_channel::<String>();
    let (end_sender, end) = tokio::sync::oneshot::channel();
    let is_streamed = on_text.is_some();
    std::thread::spawn(move || {
        let conversation = Conversation {
            model: &model,
            system: &system,
            messages: &messages,
            max_tokens: MAX_TOKENS,
        };
        let mut forward = |piece: &str| drop(piece_sender.send(piece.into()));
        let on_text = is_streamed.then_some(&mut forward as OnText);
        let _ = end_sender.send(aws.converse(&conversation, on_text));
    });
    while let Some(piece) = pieces.recv().await {
        on_text.iter_mut().for_each(|on_text| on_text(&piece));
    }
    let reply = end
        .await
        .map_err(|_| ModelError::Malformed("it stopped before the end"))?;
    let reply = reply.map_err(|error| ModelError::Aws(error.to_string()))?;
    Ok(Reply {
        text: reply.text,
        input_tokens: reply.input_tokens,
        output_tokens: reply.output_tokens,
        is_cut_short: reply.is_cut_short,
    })
}
