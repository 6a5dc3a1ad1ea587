//! `ftl config --aws`: checks which resources the AWS account has, and creates the missing ones.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ftl_services::aws::{Aws, AwsError, Guardrail, Resource};

use crate::flow::context::Context;
use crate::flow::context::account::{aws, non_empty_setting};
use crate::flow::{Failure, Result};

const DRAFT: &str = "DRAFT";
/// The limit on the folder's part of a name. A guardrail's name has at most 50 characters, of which
/// `ftl-` takes four.
const MAX_NAME_LENGTH: usize = 46;

/// The resources that FTL needs in an AWS account, and which of them exist.
pub struct AwsSetup {
    aws: Arc<dyn Aws>,
    /// The ARN of the user or role that FTL is logged in as.
    pub caller: String,
    pub region: String,
    pub steps: Vec<SetupStep>,
}

/// One resource to keep or to create.
pub struct SetupStep {
    subject: Subject,
    /// Whether the resource exists already.
    pub is_done: bool,
}

enum Subject {
    Resource(Resource),
    /// A guardrail's name, and the guardrail itself if it exists.
    Guardrail(String, Option<Guardrail>),
}

/// The result of the setup: the settings to save for what succeeded, and the errors for what
/// failed.
#[derive(Default)]
pub struct SetupOutcome {
    pub settings: Vec<(&'static str, String)>,
    pub errors: Vec<AwsError>,
}

impl fmt::Display for SetupStep {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Subject::Resource(Resource::Bucket { name, .. }) => write!(out, "S3 bucket {name}"),
            Subject::Resource(Resource::BucketPrivacy(_)) => {
                write!(out, "its block on all public access")
            }
            Subject::Resource(Resource::BucketEncryption(_)) => {
                write!(out, "its default encryption")
            }
            Subject::Resource(Resource::LogGroup(name)) => {
                write!(out, "CloudWatch log group {name}")
            }
            Subject::Resource(Resource::Table(name)) => write!(out, "DynamoDB table {name}"),
            Subject::Guardrail(name, Some(_)) if !self.is_done => {
                write!(out, "a version of the Bedrock guardrail {name}")
            }
            Subject::Guardrail(name, _) => write!(out, "Bedrock guardrail {name}"),
        }
    }
}

/// Checks what the account has, and changes nothing. Uses the names in the settings where there are
/// any.
pub fn plan(context: &Context) -> Result<AwsSetup> {
    let aws = aws(context)?;
    let settings = &context.config.settings;
    let identity = aws.identity()?;
    let region = aws.region();
    let folder = name_of_folder(context.repo.root());
    let setting_or =
        |setting, default: String| non_empty_setting(setting).map_or(default, String::from);
    let bucket = setting_or(
        &settings.s3_bucket,
        format!("ftl-{}-{region}", identity.account),
    );
    let bucket = super::bare_bucket(&bucket).to_owned();
    let resources = [
        Resource::Bucket {
            name: bucket.clone(),
            account: identity.account,
        },
        Resource::BucketPrivacy(bucket.clone()),
        Resource::BucketEncryption(bucket),
        Resource::LogGroup(setting_or(
            &settings.cloudwatch_log_group,
            format!("/ftl/{folder}"),
        )),
    ];
    let table =
        non_empty_setting(&settings.dynamodb_table).map(|name| Resource::Table(name.into()));

    let mut steps = Vec::<SetupStep>::new();
    let mut errors = Vec::new();
    for resource in resources.into_iter().chain(table) {
        // The bucket is the first step.
        let lacks_bucket = is_bucket_setting(&resource) && !steps[0].is_done;
        let is_done = !lacks_bucket
            && aws.exists(&resource).unwrap_or_else(|error| {
                errors.push(error);
                false
            });
        let subject = Subject::Resource(resource);
        steps.push(SetupStep { subject, is_done });
    }
    if non_empty_setting(&settings.guardrail_id).is_none() {
        let name = format!("ftl-{folder}");
        let found = aws.find_guardrail(&name).unwrap_or_else(|error| {
            errors.push(error);
            None
        });
        steps.push(SetupStep {
            is_done: found.as_ref().is_some_and(|found| found.version != DRAFT),
            subject: Subject::Guardrail(name, found),
        });
    }
    if !errors.is_empty() {
        return Err(Failure::not_ready(
            "cannot see what the account already has, so nothing was changed",
        )
        .details(errors));
    }
    Ok(AwsSetup {
        aws,
        caller: identity.arn,
        region,
        steps,
    })
}

/// Returns the name of the project's folder in a form that AWS allows in a resource's name.
fn name_of_folder(root: &Path) -> String {
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let legal = |letter: char| {
        if letter.is_ascii_alphanumeric() || letter == '_' {
            letter
        } else {
            '-'
        }
    };
    name.chars().map(legal).take(MAX_NAME_LENGTH).collect()
}

fn is_bucket_setting(resource: &Resource) -> bool {
    matches!(
        resource,
        Resource::BucketPrivacy(_) | Resource::BucketEncryption(_)
    )
}

impl AwsSetup {
    /// Creates what is missing. Continues after a failure, so that one run names every missing
    /// permission.
    pub fn carry_out(&self) -> SetupOutcome {
        let mut outcome = SetupOutcome::default();
        let mut bucket = None;
        let mut is_bucket_safe = true;
        for SetupStep { subject, is_done } in &self.steps {
            let resource = match subject {
                Subject::Resource(resource) if is_bucket_setting(resource) && bucket.is_none() => {
                    continue;
                }
                Subject::Resource(resource) => resource,
                Subject::Guardrail(name, found) => {
                    match self.ensure_guardrail(name, found.clone()) {
                        Ok(Guardrail { id, version }) => outcome
                            .settings
                            .extend([("guardrail_id", id), ("guardrail_version", version)]),
                        Err(error) => outcome.errors.push(error),
                    }
                    continue;
                }
            };
            let result = if *is_done {
                Ok(())
            } else {
                self.aws.create(resource)
            };
            match (result, resource) {
                (Err(error), _) => {
                    is_bucket_safe &= !is_bucket_setting(resource);
                    outcome.errors.push(error);
                }
                (Ok(()), Resource::Bucket { name, .. }) => bucket = Some(name.clone()),
                (Ok(()), Resource::LogGroup(name)) => outcome
                    .settings
                    .push(("cloudwatch_log_group", name.clone())),
                (Ok(()), _) => {}
            }
        }
        if let Some(name) = bucket.filter(|_| is_bucket_safe) {
            outcome
                .settings
                .extend([("s3_bucket", name), ("snapshot_backend", "s3".into())]);
        }
        outcome
    }

    /// Returns a published version of the guardrail, creating and publishing it as needed.
    fn ensure_guardrail(
        &self,
        name: &str,
        found: Option<Guardrail>,
    ) -> std::result::Result<Guardrail, AwsError> {
        let id = match found {
            Some(found) if found.version != DRAFT => return Ok(found),
            Some(draft) => draft.id,
            None => self.aws.create_guardrail(name)?,
        };
        Ok(Guardrail {
            version: self.aws.publish_guardrail(&id)?,
            id,
        })
    }
}
