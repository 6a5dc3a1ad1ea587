//! The user's AWS account: how FTL logs in, and the secrets that it reads there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use configparser::ini::Ini;

use ftl_core::domain::provider::BEDROCK_TOKEN;
use ftl_core::domain::text;
use ftl_core::trusted::secrets::{AWS_KEY_ID, Credential, Credentials, Fetched};
use ftl_services::aws::{self, Aws, AwsError, Login};

use super::{Context, Project};
use crate::flow::{Failure, Result};

pub const REGION_VARIABLES: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];
const PROFILE: &str = "AWS_PROFILE";
/// A run opens several vaults, and the shell may stay open for days.
const SECRETS_LIFETIME: Duration = Duration::from_secs(300);

impl From<AwsError> for Failure {
    fn from(error: AwsError) -> Self {
        let failure = match &error {
            AwsError::NotBuilt => Self::usage(&error),
            _ => Self::not_ready(&error),
        };
        failure.caused_by(error)
    }
}

/// What has been fetched from AWS so far.
#[derive(Default)]
pub(super) struct Account {
    client: Mutex<Option<Arc<dyn Aws>>>,
    /// The secrets under each prefix, and when they were read.
    secrets: Mutex<BTreeMap<String, (Instant, Arc<Fetched>)>>,
}

/// The invocation's one client, so that credentials are looked for once. It uses no network yet.
pub fn aws(project: &Project) -> Result<Arc<dyn Aws>> {
    let mut shared = lock(&project.invocation.account.client);
    if let Some(aws) = &*shared {
        return Ok(aws.clone());
    }
    let exported = &project.environment;
    let saved = Credentials::load(project.home.home().path())?;
    let find = |name| Credential::find(name, exported, &saved);
    let is_exported = |name| {
        exported
            .get(name)
            .is_some_and(|value| !value.trim().is_empty())
    };
    #[expect(
        clippy::disallowed_methods,
        reason = "a profile and a region are not secret"
    )]
    let plain = |found: Credential| found.expose().to_owned();
    let region = REGION_VARIABLES
        .into_iter()
        .find(|name| is_exported(*name))
        .and_then(find);
    let login = Login {
        // What is exported wins, and the SDK reads that itself.
        keys: saved
            .aws_keys()
            .filter(|_| !is_exported(AWS_KEY_ID) && !is_exported(PROFILE)),
        profile: find(PROFILE).map(plain),
        region: region
            .or_else(|| REGION_VARIABLES.into_iter().find_map(find))
            .map(plain),
        bedrock_token: find(BEDROCK_TOKEN),
    };
    Ok(shared.insert(aws::connect(login)?).clone())
}

/// The keys in `~/.aws/credentials`, so that a copy of one is recognised.
pub fn profile_keys(project: &Project) -> Vec<Credential> {
    let variable = |name| project.environment.get(name).map(Path::new);
    let file = variable("AWS_SHARED_CREDENTIALS_FILE")
        .map(PathBuf::from)
        .or_else(|| Some(variable("HOME")?.join(".aws/credentials")));
    let read = |file| {
        Ini::new()
            .read(text::decode(&std::fs::read(file).ok()?).into())
            .ok()
    };
    let fields = file
        .and_then(read)
        .into_iter()
        .flat_map(|profiles| profiles.into_values().flatten());
    let mut keys: Vec<_> = fields
        .filter(|(name, _)| matches!(name.as_str(), "aws_secret_access_key" | "aws_session_token"))
        .filter_map(|(name, value)| Some((name.to_ascii_uppercase(), value?)))
        .collect();
    keys.sort();
    keys.iter()
        .map(|(name, value)| Credential::new(name, value))
        .collect()
}

/// What takes the place of `.env`, if `secrets_manager_prefix` is set.
pub fn secrets(context: &Context) -> Result<Option<Arc<Fetched>>> {
    let Some(prefix) = given(&context.config.settings.secrets_manager_prefix) else {
        return Ok(None);
    };
    let mut kept = lock(&context.invocation.account.secrets);
    if let Some((since, fetched)) = kept.get(prefix)
        && since.elapsed() < SECRETS_LIFETIME
    {
        return Ok(Some(fetched.clone()));
    }
    let secrets = aws(context)?.secrets(prefix).map_err(|error| {
        Failure::not_ready(format!(
            "cannot read the secrets under {prefix} in Secrets Manager: {error}"
        ))
        .caused_by(error)
    })?;
    let fetched = Arc::new(Fetched::new(&secrets)?);
    kept.insert(prefix.into(), (Instant::now(), fetched.clone()));
    Ok(Some(fetched))
}

/// An empty setting turns off one from an earlier layer.
pub fn given(setting: &Option<String>) -> Option<&str> {
    setting
        .as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

/// Each locked value is whole between statements, so a panic elsewhere leaves it usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
