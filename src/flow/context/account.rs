//! The user's AWS account: how FTL logs in, and the secrets that it reads there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use configparser::ini::Ini;

use ftl_core::domain::provider::BEDROCK_TOKEN;
use ftl_core::domain::text;
use ftl_core::trusted::secrets::{AWS_KEY_ID, Credential, Credentials, FetchedSecrets};
use ftl_services::aws::{self, Aws, AwsError, Login};

use super::{Context, Project};
use crate::flow::{Failure, Result};

pub const REGION_VARIABLES: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];
const PROFILE: &str = "AWS_PROFILE";
/// How long secrets from Secrets Manager are cached. One run opens several vaults, so caching saves
/// requests. It must expire because FTL's interactive shell may stay open for days.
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

/// The AWS client of one invocation, and the secrets that it has fetched.
#[derive(Default)]
pub(super) struct Account {
    client: Mutex<Option<Arc<dyn Aws>>>,
    /// The secrets under each prefix, and when they were read.
    secrets: Mutex<BTreeMap<String, (Instant, Arc<FetchedSecrets>)>>,
}

/// Returns the AWS client, without using the network. An invocation has only one client, so that
/// credentials are looked up once.
pub fn aws(project: &Project) -> Result<Arc<dyn Aws>> {
    let mut client = lock(&project.invocation.account.client);
    if let Some(aws) = &*client {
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
    let expose = |found: Credential| found.expose().to_owned();
    let exported_region = REGION_VARIABLES
        .into_iter()
        .find(|name| is_exported(*name))
        .and_then(find);
    let login = Login {
        // Exported keys or an exported profile outrank saved keys, and the SDK reads them itself.
        keys: saved
            .aws_keys()
            .filter(|_| !is_exported(AWS_KEY_ID) && !is_exported(PROFILE)),
        profile: find(PROFILE).map(expose),
        region: exported_region
            .or_else(|| REGION_VARIABLES.into_iter().find_map(find))
            .map(expose),
        bedrock_token: find(BEDROCK_TOKEN),
    };
    Ok(client.insert(aws::connect(login)?).clone())
}

/// Returns the secret keys in `~/.aws/credentials`, so that FTL can recognise a copy of one.
pub fn profile_keys(project: &Project) -> Vec<Credential> {
    let variable = |name| project.environment.get(name).map(Path::new);
    let file = variable("AWS_SHARED_CREDENTIALS_FILE")
        .map(PathBuf::from)
        .or_else(|| Some(variable("HOME")?.join(".aws/credentials")));
    let parse = |file| {
        let bytes = std::fs::read(file).ok()?;
        Ini::new().read(text::decode(&bytes).into()).ok()
    };
    let fields = file
        .and_then(parse)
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

/// Fetches the secrets in Secrets Manager that take the place of `.env`. Returns None if
/// `secrets_manager_prefix` is not set.
pub fn secrets(context: &Context) -> Result<Option<Arc<FetchedSecrets>>> {
    let Some(prefix) = non_empty_setting(&context.config.settings.secrets_manager_prefix) else {
        return Ok(None);
    };
    let mut cache = lock(&context.invocation.account.secrets);
    if let Some((read_at, fetched)) = cache.get(prefix)
        && read_at.elapsed() < SECRETS_LIFETIME
    {
        return Ok(Some(fetched.clone()));
    }
    let secrets = aws(context)?.secrets(prefix).map_err(|error| {
        Failure::not_ready(format!(
            "cannot read the secrets under {prefix} in Secrets Manager: {error}"
        ))
        .caused_by(error)
    })?;
    let fetched = Arc::new(FetchedSecrets::new(&secrets)?);
    cache.insert(prefix.into(), (Instant::now(), fetched.clone()));
    Ok(Some(fetched))
}

/// Returns a setting's trimmed value, or None if it is unset or empty. An empty value is how one
/// settings file turns off what an earlier one set.
pub fn non_empty_setting(setting: &Option<String>) -> Option<&str> {
    setting
        .as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

/// Locks `mutex` even if another thread panicked while holding it. That is safe because no caller
/// leaves a value half updated.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
