//! Sorts the SDK's errors by what the user can do about them.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_smithy_types::error::operation::BuildError;

use crate::aws::{AwsError, Result};

const BAD_CREDENTIALS: [&str; 8] = [
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
const THROTTLED: [&str; 5] = [
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
];
const MAX_CAUSE_CHARACTERS: usize = 400;

pub trait During<T> {
    /// `action` is the IAM permission that the call needs.
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: ProvideErrorMetadata + Error + 'static> During<T>
    for std::result::Result<T, SdkError<E, HttpResponse>>
{
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|error| {
            let status = error.raw_response().map(|reply| reply.status().as_u16());
            let (SdkError::ServiceError(_), Some(status)) = (&error, status) else {
                return unanswered(action, &error);
            };
            // The reply to a HEAD request has no body, and so no code.
            let code = error.code().map_or(format!("HTTP {status}"), String::from);
            let cause = error
                .message()
                .unwrap_or(&code)
                .chars()
                .take(MAX_CAUSE_CHARACTERS)
                .collect();
            match status {
                // The message can quote the session token.
                _ if BAD_CREDENTIALS.contains(&&*code) => AwsError::BadCredentials(code),
                _ if status == 429 || THROTTLED.contains(&&*code) => AwsError::Throttled { action },
                _ if status == 403 || code.starts_with("AccessDenied") => {
                    AwsError::Denied { action, cause }
                }
                500.. => AwsError::Unreachable { action, cause },
                _ => AwsError::Refused {
                    action,
                    code,
                    cause,
                },
            }
        })
    }
}

impl<T> During<T> for std::result::Result<T, BuildError> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|error| unanswered(action, &error))
    }
}

pub fn unanswered(action: &'static str, error: &(dyn Error + 'static)) -> AwsError {
    let cause = innermost(error);
    match causes(error).any(|cause| cause.is::<CredentialsError>()) {
        true => AwsError::NoCredentials(cause),
        false => AwsError::Unreachable { action, cause },
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub fn innermost(error: &(dyn Error + 'static)) -> String {
    let cause = causes(error).last().unwrap_or(error).to_string();
    cause
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end_matches([':', '.'])
        .into()
}

pub fn local(error: impl ToString) -> AwsError {
    AwsError::Local(error.to_string())
}

/// `None` where AWS refused with one of `codes`.
pub fn unless<T>(codes: &[&str], result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(AwsError::Refused { code, .. }) if codes.contains(&&*code) => Ok(None),
        other => other.map(Some),
    }
}
