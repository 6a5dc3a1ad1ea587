//! `ftl config --aws`: looks at what the account has, and makes what it lacks.

use std::fmt;
use std::sync::Arc;

use ftl_services::aws::{Aws, AwsError, Guardrail, Resource};

use crate::flow::context::Context;
use crate::flow::context::account::{aws, given};
use crate::flow::{Failure, Result};

const DRAFT: &str = "DRAFT";
/// A guardrail's name has 50 characters at most.
const MAX_NAME_LENGTH: usize = 46;

pub struct Plan {
    aws: Arc<dyn Aws>,
    pub caller: String,
    pub region: String,
    pub steps: Vec<Step>,
}

pub struct Step {
    subject: Subject,
    pub is_done: bool,
}

enum Subject {
    Resource(Resource),
    /// By its name, and as it was found.
    Guardrail(String, Option<Guardrail>),
}

/// The settings that have become true, and what failed.
#[derive(Default)]
pub struct Outcome {
    pub settings: Vec<(&'static str, String)>,
    pub errors: Vec<AwsError>,
}

impl fmt::Display for Step {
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

/// Only reads. Names that the settings already have are kept.
pub fn plan(context: &Context) -> Result<Plan> {
    let aws = aws(context)?;
    let settings = &context.config.settings;
    let identity = aws.identity()?;
    let region = aws.region();
    let folder = context
        .repo
        .root()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let legal = |letter: char| {
        if letter.is_ascii_alphanumeric() || letter == '_' {
            letter
        } else {
            '-'
        }
    };
    let folder: String = folder.chars().map(legal).take(MAX_NAME_LENGTH).collect();
    let or = |setting, default: String| given(setting).map_or(default, String::from);
    let bucket = or(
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
        Resource::LogGroup(or(&settings.cloudwatch_log_group, format!("/ftl/{folder}"))),
    ];
    let table = given(&settings.dynamodb_table).map(|name| Resource::Table(name.into()));

    let mut steps = Vec::<Step>::new();
    let mut errors = Vec::new();
    for resource in resources.into_iter().chain(table) {
        let lacks_bucket = is_of_bucket(&resource) && !steps[0].is_done;
        let is_done = !lacks_bucket
            && aws
                .exists(&resource)
                .map_err(|error| errors.push(error))
                .unwrap_or(false);
        let subject = Subject::Resource(resource);
        steps.push(Step { subject, is_done });
    }
    if given(&settings.guardrail_id).is_none() {
        let name = format!("ftl-{folder}");
        let found = aws
            .find_guardrail(&name)
            .map_err(|error| errors.push(error))
            .ok()
            .flatten();
        steps.push(Step {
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
    Ok(Plan {
        aws,
        caller: identity.arn,
        region,
        steps,
    })
}

fn is_of_bucket(resource: &Resource) -> bool {
    matches!(
        resource,
        Resource::BucketPrivacy(_) | Resource::BucketEncryption(_)
    )
}

impl Plan {
    /// Goes on after a failure, so that one run names every missing permission.
    pub fn carry_out(&self) -> Outcome {
        let mut outcome = Outcome::default();
        let mut bucket = None;
        let mut is_bucket_safe = true;
        for Step { subject, is_done } in &self.steps {
            let resource = match subject {
                Subject::Resource(resource) if is_of_bucket(resource) && bucket.is_none() => {
                    continue;
                }
                Subject::Resource(resource) => resource,
                Subject::Guardrail(name, found) => {
                    match self.guardrail(name, found.clone()) {
                        Ok(Guardrail { id, version }) => outcome
                            .settings
                            .extend([("guardrail_id", id), ("guardrail_version", version)]),
                        Err(error) => outcome.errors.push(error),
                    }
                    continue;
                }
            };
            match (
                if *is_done {
                    Ok(())
                } else {
                    self.aws.create(resource)
                },
                resource,
            ) {
                (Err(error), _) => {
                    is_bucket_safe &= !is_of_bucket(resource);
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

    fn guardrail(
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
