//! The optional features that use AWS and Langfuse. Each does nothing until its setting or key is
//! given.

mod cloudwatch;
mod guardrail;
mod identity;
mod pace;
pub mod snapshots;
pub mod table;
mod tracer;
pub mod wizard;

use super::context::Context;
use super::context::account::{aws, non_empty_setting};
use super::{Failure, Result};
use crate::config::settings::{Settings, SnapshotBackend};

pub use self::guardrail::check_with_guardrail;
pub use self::snapshots::Upload;
pub use self::tracer::{ModelCall, Tracer};

/// Fails if the AWS settings cannot work. Does not use the network.
pub fn check(context: &Context) -> Result<()> {
    let settings = &context.config.settings;
    let named = [
        &settings.secrets_manager_prefix,
        &settings.guardrail_id,
        &settings.cloudwatch_log_group,
        &settings.dynamodb_table,
    ];
    if bucket_name(settings)?.is_some()
        || named
            .into_iter()
            .any(|name| non_empty_setting(name).is_some())
    {
        aws(context)?;
    }
    Ok(())
}

/// Returns the bucket for snapshots, or None if they are kept only locally.
fn bucket_name(settings: &Settings) -> Result<Option<&str>> {
    match (settings.snapshot_backend, non_empty_setting(&settings.s3_bucket)) {
        (SnapshotBackend::Local, _) => Ok(None),
        (SnapshotBackend::S3, Some(name)) => Ok(Some(bare_bucket(name))),
        (SnapshotBackend::S3, None) => Err(Failure::usage("`snapshot_backend` is s3, and `s3_bucket` is not set")
            .hint("name a bucket with `ftl config set s3_bucket NAME`, or make one with `ftl config --aws`")),
    }
}

/// Strips `s3://` and any trailing slash from a bucket's name.
fn bare_bucket(name: &str) -> &str {
    name.trim_start_matches("s3://").trim_end_matches('/')
}
