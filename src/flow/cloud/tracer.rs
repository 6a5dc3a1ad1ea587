//! Reports a task's stages, tools and model calls as a trace, to CloudWatch and Langfuse.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use ftl_core::domain::event::{Event, NetworkAnswer, Reporter, Stage};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::id::Token;
use ftl_core::domain::task::{Outcome, Task};
use ftl_core::trusted::known::KnownSecrets;
use ftl_repo::tasks::snapshot_id;
use ftl_services::http::Http;
use ftl_services::langfuse::{self, Langfuse, LangfuseError, Span, SpanIds};
use ftl_services::log::LogEntry;

use super::cloudwatch::CloudWatch;
use crate::flow::context::Context;
use crate::flow::context::account::lock;
use crate::flow::context::outbox::Outbox;
use crate::flow::{Failure, Result};

/// Limits on traced tool calls. The agent controls how many it reports, and how long their labels
/// are.
const MAX_TOOLS: usize = 5000;
const MAX_LABEL_CHARACTERS: usize = 200;

/// Queues trace events for CloudWatch and Langfuse. None of its methods waits for the network.
#[derive(Clone)]
pub struct Tracer {
    task: Option<Token>,
    cloudwatch: Option<CloudWatch>,
    langfuse: Option<Outbox>,
    /// The secrets to mask in traced text, once `mask_with` has supplied them.
    known: Arc<OnceLock<KnownSecrets>>,
    /// When each running follow-up began. All the tracers of an invocation share it.
    follow_ups: Arc<Mutex<BTreeMap<String, Timestamp>>>,
}

/// A finished call to a model, as it is traced.
pub struct ModelCall<'a> {
    /// What the model was called as: `tester`, `reviewer`, `question`, `planner` or `agent`.
    pub role: &'a str,
    pub model: &'a str,
    pub started: Timestamp,
    pub input: &'a str,
    /// The reply, or why there was none.
    pub output: std::result::Result<&'a str, &'a str>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub dollars: Option<f64>,
}

/// Opens the queue of spans for Langfuse. Returns None if neither key is set, and fails if only one
/// is.
fn langfuse_outbox(context: &Context) -> Result<Option<Outbox>> {
    let [public, secret] = langfuse::KEY_VARIABLES;
    let (public, secret) = match (context.credential(public)?, context.credential(secret)?) {
        (Some(public), Some(secret)) => (public, secret),
        (None, None) => return Ok(None),
        (found, _) => {
            let missing = if found.is_some() { secret } else { public };
            return Err(Failure::usage(format!(
                "nothing is sent to Langfuse, since {missing} is not set"
            ))
            .hint(format!("`ftl auth {missing}` saves it")));
        }
    };
    let [host, newer_name] = langfuse::HOST_VARIABLES;
    let host = context
        .credential(host)?
        .or(context.credential(newer_name)?);
    #[expect(
        clippy::disallowed_methods,
        reason = "the public key only tells outboxes apart"
    )]
    let account = public.expose().to_owned();
    Ok(Some(Outbox::open(context, "Langfuse", &account, || {
        let http = Http::new(&context.config.settings.network, &context.config.extra_ca);
        let warnings = context.invocation.warnings.clone();
        let langfuse = Langfuse::new(http, host, public, secret);
        move |_: &str, spans: &[Value]| match langfuse.send(spans) {
            // Drop rejected spans. Sending them again would only hold up later ones.
            Err(error @ LangfuseError::Rejected(_)) => {
                warnings.add(Failure::not_ready(error));
                Ok(())
            }
            sent => sent.map_err(Failure::not_ready),
        }
    })))
}

impl Tracer {
    pub fn new(context: &Context, task: Option<&Token>) -> Self {
        let cloudwatch = CloudWatch::open(context);
        let langfuse = langfuse_outbox(context).unwrap_or_else(|failure| {
            context.invocation.warnings.add(failure);
            None
        });
        Self {
            task: task.cloned(),
            cloudwatch,
            langfuse,
            known: Arc::default(),
            follow_ups: context.invocation.follow_ups.clone(),
        }
    }

    /// Returns a copy that adds its spans to the trace of `task`.
    pub fn of_task(&self, task: &Token) -> Self {
        let task = Some(task.clone());
        Self {
            task,
            ..self.clone()
        }
    }

    /// Wraps `reporter` in one that passes every event on, and traces the stages and tools among
    /// them.
    pub fn watch(&self, reporter: Arc<dyn Reporter>) -> Arc<dyn Reporter> {
        if self.is_off() {
            return reporter;
        }
        Arc::new(TracingReporter {
            tracer: self.clone(),
            reporter,
            running_tools: Mutex::default(),
            tools_started: AtomicUsize::new(0),
        })
    }

    /// Sets the secrets to mask in traced text. Only the first call has an effect.
    pub fn mask_with(&self, known: &KnownSecrets) {
        self.known.get_or_init(|| known.clone());
    }

    pub fn model_call(&self, call: &ModelCall) {
        if self.is_off() {
            return;
        }
        let elapsed = Timestamp::now().duration_since(call.started).unsigned_abs();
        let input = call.input_tokens;
        let output = call.output_tokens;
        let extras = json!({"model": call.model, "input_tokens": input, "output_tokens": output, "failed": call.output.is_err()});
        self.to_cloudwatch("model", call.role, Some(elapsed), extras);
        self.to_langfuse(Span {
            input: Some(self.mask(call.input)),
            output: call.output.ok().map(|text| self.mask(text)),
            error: call.output.err().map(|text| self.mask(text)),
            generation: Some(langfuse::Generation {
                model: call.model.into(),
                input_tokens: input,
                output_tokens: output,
                dollars: call.dollars,
            }),
            ..Span::new("generation", call.role, call.started)
        });
    }

    /// Copies a line of the audit log to CloudWatch.
    pub fn copy_log_entry(&self, entry: &LogEntry) {
        let event = entry.text("event");
        if event == "session_start" {
            let fields = ["task", "project", "agent"].map(|field| (field, entry.text(field)));
            self.to_cloudwatch("session", "start", None, Value::from_iter(fields));
        }
        self.to_cloudwatch("session", event, None, json!(entry));
    }

    pub fn follow_up_began(&self, task: &Task) {
        lock(&self.follow_ups).insert(task.id.as_str().into(), Timestamp::now());
    }

    /// Traces a finished turn. A task's first turn is the root span, and each follow-up is a child
    /// of it.
    pub fn turn_ended(&self, task: &Task) {
        let name = task.name.as_str();
        let prompt = task.follow_ups.last().unwrap_or(&task.prompt);
        let span = match lock(&self.follow_ups).remove(task.id.as_str()) {
            Some(began) => Span::new("agent", "follow-up", began),
            // This follow-up was recovered after a crash, so its start time is not known.
            None if !task.follow_ups.is_empty() || !task.earlier.is_empty() => {
                Span::new("agent", "follow-up", Timestamp::now())
            }
            None => {
                let start = first_turn_start(task);
                Span {
                    is_root: true,
                    ..Span::new("agent", name, start)
                }
            }
        };
        self.to_langfuse(Span {
            input: Some(prompt.clone()),
            error: task
                .outcome
                .filter(|outcome| *outcome != Outcome::Ok)
                .map(|outcome| outcome.to_string()),
            metadata: vec![
                ("agent", task.agent.clone().unwrap_or("command".into())),
                ("state", task.state.to_string()),
                ("files_changed", task.changes.len().to_string()),
            ],
            ..span
        });
    }

    fn is_off(&self) -> bool {
        self.cloudwatch.is_none() && self.langfuse.is_none()
    }

    fn mask(&self, text: &str) -> String {
        self.known
            .get()
            .map_or_else(|| text.into(), |known| known.mask(text))
    }

    /// Traces a stage or a tool call that has just ended.
    fn trace_elapsed(&self, span_type: &str, name: &str, elapsed: Duration, has_failed: bool) {
        let extras = if has_failed {
            json!({"failed": true})
        } else {
            Value::Null
        };
        self.to_cloudwatch(span_type, name, Some(elapsed), extras);
        let now = Timestamp::now();
        let kind = if span_type == "tool" { "tool" } else { "span" };
        self.to_langfuse(Span {
            error: has_failed.then(|| "failed".into()),
            ..Span::new(kind, name, now.checked_sub(elapsed).unwrap_or(now))
        });
    }

    fn to_cloudwatch(&self, span_type: &str, name: &str, elapsed: Option<Duration>, extras: Value) {
        if let Some(cloudwatch) = &self.cloudwatch {
            let trace = self.task.as_ref().map_or("00000000", snapshot_id);
            cloudwatch.post(trace, span_type, name, elapsed, extras);
        }
    }

    fn to_langfuse(&self, span: Span) {
        if let Some(outbox) = &self.langfuse
            && let Ok(span_id) = Token::random()
        {
            let ids = SpanIds {
                trace: self.task.as_ref().unwrap_or(&span_id),
                // Outside a task, a span is a trace of its own.
                id: (self.task.is_some() && !span.is_root).then_some(&span_id),
            };
            outbox.post("", span.to_otlp(&ids));
        }
    }
}

/// Returns when a task's first turn began. The snapshot and the boot precede `task.created`.
fn first_turn_start(task: &Task) -> Timestamp {
    let timings = [Stage::Snapshot, Stage::Boot].map(|stage| task.timings_ms.get(stage.name()));
    let before = Duration::from_millis(timings.into_iter().flatten().sum());
    task.created.checked_sub(before).unwrap_or(task.created)
}

/// A reporter that traces stages and tool calls, and passes every event on.
struct TracingReporter {
    tracer: Tracer,
    reporter: Arc<dyn Reporter>,
    /// The label and start time of each running tool call, by its id.
    running_tools: Mutex<BTreeMap<String, (String, Instant)>>,
    tools_started: AtomicUsize,
}

impl Reporter for TracingReporter {
    fn report(&self, event: Event) {
        match &event {
            Event::StageEnded(stage, elapsed) => {
                // Close the tool calls whose end the agent never reported.
                let unfinished = std::mem::take(&mut *lock(&self.running_tools));
                for (label, since) in unfinished.into_values() {
                    self.tracer
                        .trace_elapsed("tool", &label, since.elapsed(), false);
                }
                self.tracer
                    .trace_elapsed("stage", stage.name(), *elapsed, false);
            }
            Event::ToolStarted { id, label }
                if self.tools_started.fetch_add(1, Ordering::Relaxed) < MAX_TOOLS =>
            {
                let label = self
                    .tracer
                    .mask(label)
                    .chars()
                    .take(MAX_LABEL_CHARACTERS)
                    .collect();
                lock(&self.running_tools).insert(id.clone(), (label, Instant::now()));
            }
            Event::ToolEnded { id, failed, .. } => {
                if let Some((label, since)) = lock(&self.running_tools).remove(id) {
                    self.tracer
                        .trace_elapsed("tool", &label, since.elapsed(), *failed);
                }
            }
            _ => {}
        }
        self.reporter.report(event);
    }

    fn ask(&self, place: &HostPattern) -> Option<NetworkAnswer> {
        self.reporter.ask(place)
    }
}
