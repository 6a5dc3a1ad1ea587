//! Calls a model. Every prompt passes through here, and has its real secrets masked on the way.

use std::time::Duration;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::io_error::IoContext;
use ftl_core::runtime;
use ftl_core::trusted::known::KnownSecrets;
use ftl_services::models::{ModelConnection, OnText, Reply};

use super::{Message, Role};
use crate::flow::cloud::{ModelCall, Tracer};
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
    pub(super) timeout: Duration,
}

impl Model {
    pub fn name(&self) -> String {
        self.connection.name().to_string()
    }

    /// Returns the model's reply. Fails if the limit on tokens cut it short.
    pub fn ask(&self, system: &str, messages: &[Message]) -> Result<String> {
        self.ask_until(system, messages, &CancellationToken::new())
    }

    /// Like [`Self::ask`], but gives up when `stop` is cancelled.
    pub(super) fn ask_until(
        &self,
        system: &str,
        messages: &[Message],
        stop: &CancellationToken,
    ) -> Result<String> {
        let reply = self.call(system, messages, None, stop)?;
        if reply.is_cut_short {
            return Err(self.failure("its reply was cut short at the limit on tokens"));
        }
        Ok(reply.text)
    }

    /// Masks the prompt, sends it, and traces the call. `on_text` receives the reply as it arrives.
    pub(super) fn call(
        &self,
        system: &str,
        messages: &[Message],
        on_text: Option<OnText>,
        stop: &CancellationToken,
    ) -> Result<Reply> {
        let system = self.known.mask(system);
        let mut messages = messages.to_vec();
        let mut input = system.clone();
        for Message::User(text) | Message::Assistant(text) in &mut messages {
            *text = self.known.mask(text);
            input.extend(["\n\n", text]);
        }
        let started = Timestamp::now();
        let request = self
            .connection
            .ask(&system, &messages, on_text, self.timeout);
        let result = wait_for(request, stop)?;
        let result = result.map_err(|error| self.known.mask(&error.to_string()));
        let reply = result.as_ref().ok();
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
            output: result
                .as_ref()
                .map(|reply| reply.text.as_str())
                .map_err(String::as_str),
            input_tokens: reply.and_then(|reply| reply.input_tokens),
            output_tokens: reply.and_then(|reply| reply.output_tokens),
            dollars: None,
        });
        result.map_err(|why| self.failure(&why))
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
