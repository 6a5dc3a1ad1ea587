//! Sends events to CloudWatch Logs, in the same format as the Python FTL.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::flow::Failure;
use crate::flow::context::Context;
use crate::flow::context::account::{aws, non_empty_setting};
use crate::flow::context::outbox::Outbox;

/// The queue of events for the configured log group.
#[derive(Clone)]
pub struct CloudWatch(Outbox);

impl CloudWatch {
    /// Returns None if no log group is set.
    pub fn open(context: &Context) -> Option<Self> {
        let group = non_empty_setting(&context.config.settings.cloudwatch_log_group)?;
        Some(Self(Outbox::open(context, "CloudWatch", group, || {
            let context = context.clone();
            let group = group.to_owned();
            move |stream: &str, events: &[Value]| {
                let with_time = |event: &Value| {
                    Some((
                        event["timestamp"].as_str()?.parse().ok()?,
                        event.to_string(),
                    ))
                };
                let events: Vec<_> = events.iter().filter_map(with_time).collect();
                if !aws(&context)?.put_events(&group, stream, &events)? {
                    let problem =
                        "CloudWatch dropped events that were too old for it, or ahead of its clock";
                    let hint =
                        "check this machine's clock; `ftl logs` still shows the audit log's events";
                    let warning = Failure::not_ready(problem).hint(hint);
                    context.invocation.warnings.add(warning);
                }
                Ok(())
            }
        })))
    }

    /// Queues an event for the stream `DATE/TRACE`. The date also keeps each batch within the 24
    /// hours that CloudWatch allows it to span.
    pub fn post(
        &self,
        trace: &str,
        span_type: &str,
        name: &str,
        elapsed: Option<Duration>,
        extras: Value,
    ) {
        let now = Timestamp::now();
        let mut event = json!({
            "trace_id": trace,
            "span_type": span_type,
            "name": name,
            "timestamp": now.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string(),
        });
        if let Some(elapsed) = elapsed {
            event["elapsed_ms"] = (elapsed.as_millis() as u64).into();
        }
        for (field, value) in extras.as_object().into_iter().flatten() {
            match field.as_str() {
                "name" => event["task_name"] = value.clone(),
                _ if event.get(field).is_some() => {}
                _ => event[field] = value.clone(),
            }
        }
        self.0
            .post(&format!("{}/{trace}", now.strftime("%Y/%m/%d")), event);
    }
}
