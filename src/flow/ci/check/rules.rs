//! Reads the rules for a check. They come from the base commit, so that a change cannot loosen the
//! rules that it is checked under.

use std::collections::BTreeMap;

use gix::ObjectId;
use serde::Deserialize;

use ftl_core::domain::text;
use ftl_core::trusted::gate::{GateContext, Policy};
use ftl_core::trusted::known::KnownSecrets;
use ftl_core::trusted::secrets::EnvFile;
use ftl_repo::Repo;

use crate::config::PROJECT_FILE;
use crate::config::home::Home;
use crate::config::settings::Settings;
use crate::flow::context::{Invocation, Project};
use crate::flow::{Failure, Result};

/// The keys of a committed `.ftlconfig` that affect a check. Other keys are ignored, since a newer
/// FTL may have written them.
#[derive(Default, Deserialize)]
#[serde(expecting = "a JSON object")]
struct CommittedSettings {
    policy: Option<Policy>,
    network: Option<CommittedNetworkSettings>,
    shadow_env: Option<Vec<String>>,
    secrets: Option<BTreeMap<String, CommittedSecretSetting>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct CommittedSecretSetting {
    secret: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct CommittedNetworkSettings {
    extra_ca: Option<String>,
}

/// Builds the gate's context from the `.ftlconfig` in the tree `base` that is nearest above the
/// current folder.
pub fn gate_context(
    repo: &Repo,
    base: ObjectId,
    env_files: Result<Vec<EnvFile>>,
    warnings: &mut Vec<String>,
) -> Result<GateContext> {
    let mut folder = repo.prefix().clone();
    let settings = loop {
        let path = folder.join(PROJECT_FILE)?;
        match repo.stored_file(base, &path)? {
            Some(bytes) => {
                break serde_json::from_str(&text::decode(&bytes)).map_err(|error| {
                    Failure::usage(format!("`{path}` in the base commit is not valid: {error}"))
                        .hint("correct it on the base branch; `git commit --no-verify` skips the hooks")
                })?;
            }
            None if folder.is_root() => break CommittedSettings::default(),
            None => folder = folder.parent(),
        }
    };
    let base_shadow_env = settings.shadow_env.unwrap_or_default();
    let known = env_files.and_then(|files| known_secrets(repo, &files, base_shadow_env, warnings));
    let known = known.unwrap_or_else(|failure| {
        warnings.push(format!(
            "your own secrets' values are not searched for: {}",
            failure.message
        ));
        KnownSecrets::default()
    });
    // `"secret": false` in the base commit silences only the credential lint's guesses. Which real
    // values are searched for is up to the user's trusted settings.
    let secrets = settings.secrets.into_iter().flatten();
    let plain = secrets.filter(|(_, entry)| entry.secret == Some(false));
    let known = known.with_plain(plain.map(|(name, _)| name), []);
    let extra_ca = settings.network.and_then(|network| network.extra_ca);
    let ca_file = extra_ca.and_then(|ca| repo.relative(&folder.as_path().join(ca)));
    Ok(GateContext {
        policy: settings.policy.unwrap_or_default(),
        known,
        hook_paths: repo.hook_paths(),
        settings_files: Vec::from_iter(ca_file),
    })
}

/// Returns the real values of the project's secrets on this machine. A git server or a CI machine
/// seldom has any.
fn known_secrets(
    repo: &Repo,
    env_files: &[EnvFile],
    base_shadow_env: Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<KnownSecrets> {
    let Some(home) = Home::locate().ok().filter(|_| !repo.is_bare()) else {
        return Ok(KnownSecrets::default());
    };
    // This calls no service, so a separate `Invocation` that is never flushed is enough.
    let project = Project::for_repo(repo.clone(), &home, &Invocation::default());
    // The working tree's settings may be the very thing that is being checked, so the variables
    // that the base names count too.
    let mut settings = match project.load_config() {
        Ok(config) => config.settings,
        Err(error) => {
            warnings.push(format!(
                "secrets that only your settings name are not searched for: {error}"
            ));
            Settings::default()
        }
    };
    settings.shadow_env.extend(base_shadow_env);
    settings.shadow_env.sort();
    settings.shadow_env.dedup();
    let vault = project.vault_of(&settings, env_files, None)?;
    Ok(vault.known().clone())
}
