//! Writes events to CloudWatch Logs.

use aws_sdk_cloudwatchlogs::Client;
use aws_sdk_cloudwatchlogs::types::InputLogEvent;
use jiff::Timestamp;

use super::Sdk;
use super::error::{ForAction, allow_codes};
use crate::aws::Result;

const MISSING: [&str; 1] = ["ResourceNotFoundException"];
const ALREADY_EXISTS: [&str; 1] = ["ResourceAlreadyExistsException"];

impl Sdk {
    async fn logs(&self) -> &Client {
        self.logs
            .get_or_init(|| async { Client::new(self.config().await) })
            .await
    }

    pub(super) async fn has_log_group(&self, name: &str) -> Result<bool> {
        // Names are sorted, so an exact match is on the first page.
        let call = self
            .logs()
            .await
            .describe_log_groups()
            .log_group_name_prefix(name);
        let page = call.send().await.for_action("logs:DescribeLogGroups")?;
        Ok(page
            .log_groups()
            .iter()
            .any(|group| group.log_group_name() == Some(name)))
    }

    pub(super) async fn create_log_group(&self, name: &str) -> Result<()> {
        let call = self.logs().await.create_log_group().log_group_name(name);
        allow_codes(
            &ALREADY_EXISTS,
            call.send().await.for_action("logs:CreateLogGroup"),
        )
        .map(drop)
    }

    async fn create_stream(&self, group: &str, name: &str) -> Result<()> {
        let call = self
            .logs()
            .await
            .create_log_stream()
            .log_group_name(group)
            .log_stream_name(name);
        allow_codes(
            &ALREADY_EXISTS,
            call.send().await.for_action("logs:CreateLogStream"),
        )
        .map(drop)
    }

    pub(super) async fn write_events(
        &self,
        group: &str,
        stream: &str,
        events: &[(Timestamp, String)],
    ) -> Result<bool> {
        const ACTION: &str = "logs:PutLogEvents";
        let convert = |(time, text): &(Timestamp, String)| {
            InputLogEvent::builder()
                .timestamp(time.as_millisecond())
                .message(text)
                .build()
                .for_action(ACTION)
        };
        let mut events = events.iter().map(convert).collect::<Result<Vec<_>>>()?;
        // CloudWatch refuses a batch that is not in time order.
        events.sort_by_key(|event| event.timestamp);
        let call = self
            .logs()
            .await
            .put_log_events()
            .log_group_name(group)
            .log_stream_name(stream);
        let call = call.set_log_events(Some(events));
        let reply = match allow_codes(&MISSING, call.clone().send().await.for_action(ACTION))? {
            Some(reply) => reply,
            None => {
                if allow_codes(&MISSING, self.create_stream(group, stream).await)?.is_none() {
                    self.create_log_group(group).await?;
                    self.create_stream(group, stream).await?;
                }
                call.send().await.for_action(ACTION)?
            }
        };
        Ok(reply.rejected_log_events_info.is_none())
    }
}
