//! Calls a model. Every prompt passes through here, and has its real secrets masked on the way.

use jiff::Timestamp;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::io_error::IoContext;
use ftl_core::runtime;
use ftl_core::trusted::known::KnownSecrets;
use ftl_services::models::{Limits, ModelConnection, OnText, Prompt};

use super::{Message, Role};
use crate::flow::cloud::{ModelCall, Tracer};
use crate::flow::context::Invocation;
use crate::flow::{Failure, Result};

/// A connection to the model that was chosen for one role.
#[derive(Clone)]
pub struct Model {
    pub(super) role: Role,
    pub(super) connection: ModelConnection,
    /// The secrets to mask. A caller must mask text itself before it shortens or marks it up, since
    /// a secret that is cut in two would not be recognised here.
    pub(super) known: KnownSecrets,
    pub(super) tracer: Tracer,
    pub(super) limits: Limits,
    /// Takes the warnings, since a call may run in the background.
    pub(super) invocation: Invocation,
}

impl Model {
    pub fn name(&self) -> String {
        self.connection.name().to_string()
    }

    /// Returns the model's reply, which its server is asked to hold to the JSON `schema`. The
    /// caller must still check it.
    pub fn ask(&self, system: &str, messages: &[Message], schema: &Value) -> Result<String> {
        self.ask_until(system, messages, schema, &CancellationToken::new())
    }

    /// Like [`Self::ask`], but gives up when `stop` is cancelled.
    pub(super) fn ask_until(
        &self,
        system: &str,
        messages: &[Message],
        schema: &Value,
        stop: &CancellationToken,
    ) -> Result<String> {
        self.call(system, messages, Some(schema), None, stop)
    }

    /// Masks the prompt, sends it, and traces the call. `on_text` receives the reply as it arrives.
    /// Fails if the model refused, or if the prompt or the reply was cut off.
    pub(super) fn call(
        &self,
        system: &str,
        messages: &[Message],
        schema: Option<&Value>,
        on_text: Option<OnText>,
        stop: &CancellationToken,
    ) -> Result<String> {
        let system = self.known.mask(system);
        let mut messages = messages.to_vec();
        let mut input = system.clone();
        for Message::User(text) | Message::Assistant(text) in &mut messages {
            *text = self.known.mask(text);
            input.extend(["\n\n", text]);
        }
        let started = Timestamp::now();
        let prompt = Prompt {
            system: &system,
            messages: &messages,
            schema,
        };
        let result = wait_for(self.connection.ask(&prompt, on_text, self.limits), stop)?;
        self.warn_if_replaced();
        let reply = result.as_ref().ok();
        let output = match &result {
            Ok(reply) => match &reply.flaw {
                None => Ok(reply.text.as_str()),
                Some(flaw) => Err(self.known.mask(&flaw.to_string())),
            },
            Err(error) => Err(self.known.mask(&error.to_string())),
        };
        tracing::debug!(
            role = self.role.name(),
            provider = self.connection.name().provider.facts().prefix,
            ms = Timestamp::now().duration_since(started).as_millis(),
            answered = reply.is_some(),
            "model call ended"
        );
        self.tracer.model_call(&ModelCall {
            role: self.role.name(),
            model: &self.name(),
            started,
            input: &input,
            output: output.as_ref().copied().map_err(String::as_str),
            input_tokens: reply.and_then(|reply| reply.input_tokens),
            output_tokens: reply.and_then(|reply| reply.output_tokens),
            dollars: None,
        });
        output.map(String::from).map_err(|why| self.failure(&why))
    }

    fn warn_if_replaced(&self) {
        if let Some(gone) = self.connection.replaced() {
            self.invocation.warnings.add(Failure::not_ready(format!(
                "the default model {gone} is gone, so FTL chose {} from the provider's list; set `{}` to choose for yourself",
                self.name(),
                self.role.setting_name(),
            )));
        }
    }

    pub(super) fn failure(&self, why: &str) -> Failure {
        Failure::not_ready(format!("the model {} failed: {why}", self.name()))
    }
}

/// Blocks until `work` is done. Fails as interrupted if `stop` is cancelled first.
pub(super) fn wait_for<T>(work: impl Future<Output = T>, stop: &CancellationToken) -> Result<T> {
    let result =
        runtime::block_on(stop.run_until_cancelled(work)).doing("start the async runtime")?;
    result.ok_or_else(Failure::interrupted)
}
