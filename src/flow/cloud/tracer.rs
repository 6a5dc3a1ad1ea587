//! A task as a trace: its stages, tools and model calls, for CloudWatch and Langfuse.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use ftl_core::domain::event::{Answer, Event, Reporter, Stage};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::id::Token;
use ftl_core::domain::task::{Outcome, Task};
use ftl_core::trusted::known::KnownSecrets;
use ftl_repo::tasks::snapshot_id;
use ftl_services::http::Http;
use ftl_services::langfuse::{self, Langfuse, LangfuseError, Place, Span};
use ftl_services::log::Entry;

use super::cloudwatch::CloudWatch;
use crate::flow::context::Context;
use crate::flow::context::account::lock;
use crate::flow::context::outbox::Outbox;
use crate::flow::{Failure, Result};

/// The agent decides how many tools it reports, and how long their labels are.
const MAX_TOOLS: usize = 5000;
const MAX_LABEL_CHARACTERS: usize = 200;

/// Nothing here waits for the network.
#[derive(Clone)]
pub struct Tracer {
    task: Option<Token>,
    cloudwatch: Option<CloudWatch>,
    langfuse: Option<Outbox>,
    known: Arc<OnceLock<KnownSecrets>>,
    /// When each running follow-up began. All the tracers of an invocation share it.
    follow_ups: Arc<Mutex<BTreeMap<String, Timestamp>>>,
}

pub struct ModelCall<'a> {
    /// `tester`, `reviewer`, `question`, `planner` or `agent`.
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
            // Sending these again would only hold up all that follow.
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
        Self {
            task: task.cloned(),
            cloudwatch: CloudWatch::open(context),
            langfuse: langfuse_outbox(context)
                .map_err(|failure| context.invocation.warnings.add(failure))
                .ok()
                .flatten(),
            known: Arc::default(),
            follow_ups: context.invocation.follow_ups.clone(),
        }
    }

    pub fn of_task(&self, task: &Token) -> Self {
        let task = Some(task.clone());
        Self {
            task,
            ..self.clone()
        }
    }

    /// Passes every event on, and traces the stages and tools among them.
    pub fn watch(&self, reporter: Arc<dyn Reporter>) -> Arc<dyn Reporter> {
        if self.cloudwatch.is_none() && self.langfuse.is_none() {
            return reporter;
        }
        Arc::new(Watch {
            tracer: self.clone(),
            reporter,
            tools: Mutex::default(),
            count: AtomicUsize::new(0),
        })
    }

    pub fn mask_with(&self, known: &KnownSecrets) {
        self.known.get_or_init(|| known.clone());
    }

    pub fn model_call(&self, call: &ModelCall) {
        if self.cloudwatch.is_none() && self.langfuse.is_none() {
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
    pub fn logged(&self, entry: &Entry) {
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

    /// A task's first turn is the root of its trace, and each follow-up is a span below that.
    pub fn turn_ended(&self, task: &Task) {
        let name = task.name.as_str();
        let asked = task.follow_ups.last().unwrap_or(&task.prompt);
        let span = match lock(&self.follow_ups).remove(task.id.as_str()) {
            Some(began) => Span::new("agent", "follow-up", began),
            // It was recovered after a crash.
            None if !task.follow_ups.is_empty() || !task.earlier.is_empty() => {
                Span::new("agent", "follow-up", Timestamp::now())
            }
            None => {
                let before =
                    [Stage::Snapshot, Stage::Boot].map(|stage| task.timings_ms.get(stage.name()));
                let before = Duration::from_millis(before.into_iter().flatten().sum());
                Span {
                    is_root: true,
                    ..Span::new(
                        "agent",
                        name,
                        task.created.checked_sub(before).unwrap_or(task.created),
                    )
                }
            }
        };
        self.to_langfuse(Span {
            input: Some(asked.clone()),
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

    fn mask(&self, text: &str) -> String {
        self.known
            .get()
            .map_or_else(|| text.into(), |known| known.mask(text))
    }

    fn timed(&self, span_type: &str, name: &str, elapsed: Duration, has_failed: bool) {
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
            && let Ok(own) = Token::random()
        {
            let place = Place {
                trace: self.task.as_ref().unwrap_or(&own),
                // Outside a task, a span is a trace of its own.
                id: (self.task.is_some() && !span.is_root).then_some(&own),
            };
            outbox.post("", span.to_otlp(&place));
        }
    }
}

struct Watch {
    tracer: Tracer,
    reporter: Arc<dyn Reporter>,
    tools: Mutex<BTreeMap<String, (String, Instant)>>,
    count: AtomicUsize,
}

impl Reporter for Watch {
    fn report(&self, event: Event) {
        match &event {
            Event::StageEnded(stage, elapsed) => {
                // A tool that the agent never reported the end of.
                let unended = std::mem::take(&mut *lock(&self.tools));
                for (label, since) in unended.into_values() {
                    self.tracer.timed("tool", &label, since.elapsed(), false);
                }
                self.tracer.timed("stage", stage.name(), *elapsed, false);
            }
            Event::ToolStarted { id, label }
                if self.count.fetch_add(1, Ordering::Relaxed) < MAX_TOOLS =>
            {
                let label = self
                    .tracer
                    .mask(label)
                    .chars()
                    .take(MAX_LABEL_CHARACTERS)
                    .collect();
                lock(&self.tools).insert(id.clone(), (label, Instant::now()));
            }
            Event::ToolEnded { id, failed } => {
                if let Some((label, since)) = lock(&self.tools).remove(id) {
                    self.tracer.timed("tool", &label, since.elapsed(), *failed);
                }
            }
            _ => {}
        }
        self.reporter.report(event);
    }

    fn ask(&self, place: &HostPattern) -> Option<Answer> {
        self.reporter.ask(place)
    }
}
