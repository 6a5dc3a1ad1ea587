//! What FTL asks of AWS, in plain values. Only `sdk` needs the `aws` feature.
//!
//! Every call blocks, so none may be made from inside an async task.

#[cfg(feature = "aws")]
mod sdk;

use std::fs::File;
use std::sync::Arc;

use jiff::Timestamp;

use ftl_core::trusted::proxy::Signer;
use ftl_core::trusted::secrets::{AwsKeys, Credential};

#[derive(Clone, Debug, thiserror::Error)]
pub enum AwsError {
    #[error("this ftl was built without AWS; install one that has the default feature `aws`")]
    #[cfg_attr(feature = "aws", allow(dead_code))]
    NotBuilt,
    #[error(
        "there are no AWS credentials ({0}); set AWS_PROFILE, run `aws sso login`, or save AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY with `ftl auth`"
    )]
    NoCredentials(String),
    #[error("AWS does not accept the credentials ({0}); renew or correct them")]
    BadCredentials(String),
    #[error("AWS denied {action} ({cause}); add that permission to your IAM policy")]
    Denied { action: &'static str, cause: String },
    #[error("AWS kept throttling {action}; try again later, or raise the quota")]
    Throttled { action: &'static str },
    #[error(
        "AWS did not answer {action} ({cause}); check the network and the region, and try again"
    )]
    Unreachable { action: &'static str, cause: String },
    #[error("AWS refused {action} with {code}: {cause}")]
    Refused {
        action: &'static str,
        code: String,
        cause: String,
    },
    #[error("cannot use a temporary file for AWS: {0}")]
    Local(String),
}

pub type Result<T> = std::result::Result<T, AwsError>;

/// What FTL knows besides the SDK's own chain, which has the rest.
#[derive(Clone, Default)]
pub struct Login {
    pub keys: Option<AwsKeys>,
    pub profile: Option<String>,
    pub region: Option<String>,
    pub bedrock_token: Option<Credential>,
}

pub struct Object {
    pub key: String,
    pub size: u64,
    pub modified: Timestamp,
}

#[derive(Clone)]
pub struct Guardrail {
    pub id: String,
    pub version: String,
}

/// One reason for which a guardrail intervened.
pub struct Objection {
    pub kind: String,
    /// The text that it objects to, which may be a secret.
    pub quote: Option<String>,
}

pub struct Conversation<'a> {
    pub model: &'a str,
    pub system: &'a str,
    /// Whether each is the user's, and its text.
    pub turns: &'a [(bool, String)],
    pub max_tokens: u32,
}

#[derive(Default)]
pub struct Reply {
    pub text: String,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub is_cut_short: bool,
}

/// An item of the audit table. Its fields are all text.
pub type Item = std::collections::BTreeMap<String, String>;
pub const PARTITION_KEY: &str = "project_id";
pub const SORT_KEY: &str = "event_id";

/// Something that `ftl config --aws` sees to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    /// A bucket that this account owns.
    Bucket {
        name: String,
        account: String,
    },
    BucketPrivacy(String),
    BucketEncryption(String),
    LogGroup(String),
    Table(String),
}

pub struct Identity {
    pub account: String,
    pub arn: String,
}

pub trait Aws: Signer {
    /// Finds credentials without using them.
    fn log_in(&self) -> Result<()>;
    fn region(&self) -> String;
    fn identity(&self) -> Result<Identity>;
    fn exists(&self, resource: &Resource) -> Result<bool>;
    /// Finding it there already is no error.
    fn create(&self, resource: &Resource) -> Result<()>;

    fn objects(&self, bucket: &str, prefix: &str) -> Result<Vec<Object>>;
    fn upload(&self, bucket: &str, key: &str, file: &File) -> Result<()>;
    /// Returns a temporary file, read from its start.
    fn download(&self, bucket: &str, key: &str) -> Result<tempfile::NamedTempFile>;
    fn delete(&self, bucket: &str, key: &str) -> Result<()>;

    /// Every text secret whose name starts with `prefix`.
    fn secrets(&self, prefix: &str) -> Result<Vec<Credential>>;

    /// Empty if the guardrail lets the text pass.
    fn apply_guardrail(&self, guardrail: &Guardrail, text: &str) -> Result<Vec<Objection>>;
    /// With its newest published version, or else `DRAFT`.
    fn find_guardrail(&self, name: &str) -> Result<Option<Guardrail>>;
    /// Returns its id.
    fn create_guardrail(&self, name: &str) -> Result<String>;
    /// Returns the new version.
    fn publish_guardrail(&self, id: &str) -> Result<String>;
    /// With `on_text`, the reply is streamed.
    fn converse(
        &self,
        conversation: &Conversation,
        on_text: Option<&mut dyn FnMut(&str)>,
    ) -> Result<Reply>;

    /// Creates the group and the stream if need be. Returns false if some events were too old or too new.
    fn put_events(&self, group: &str, stream: &str, events: &[(Timestamp, String)])
    -> Result<bool>;
    /// Creates the table if need be.
    fn put_items(&self, table: &str, items: &[Item]) -> Result<()>;
    /// The newest `limit` items of one project, or else every item. A missing table has none.
    fn items(&self, table: &str, project: Option<&str>, limit: usize) -> Result<Vec<Item>>;
}

/// Reads no file and uses no network until the first call.
pub fn connect(login: Login) -> Result<Arc<dyn Aws>> {
    std::cfg_select! {
        feature = "aws" => Ok(Arc::new(sdk::Sdk::new(login)?)),
        _ => {
            drop(login);
            Err(AwsError::NotBuilt)
        }
    }
}
