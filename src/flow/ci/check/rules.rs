//! The policy of a check: that of the base commit, never of what is being checked.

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

/// The keys that matter here. The others may be from a newer FTL.
#[derive(Default, Deserialize)]
struct Committed {
    policy: Option<Policy>,
    network: Option<Network>,
    shadow_env: Option<Vec<String>>,
    secrets: Option<BTreeMap<String, Secret>>,
}

#[derive(Deserialize)]
struct Secret {
    secret: Option<bool>,
}

#[derive(Deserialize)]
struct Network {
    extra_ca: Option<String>,
}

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
            None if folder.is_root() => break Committed::default(),
            None => folder = folder.parent(),
        }
    };
    let named = settings.shadow_env.unwrap_or_default();
    let known = env_files.and_then(|files| known_secrets(repo, &files, named, warnings));
    let known = known.unwrap_or_else(|failure| {
        warnings.push(format!(
            "your own secrets' values are not searched for: {}",
            failure.message
        ));
        KnownSecrets::default()
    });
    // This quiets only the lint's guesses. The user's trusted settings say which values are known.
    let secrets = settings.secrets.into_iter().flatten();
    let plain = secrets.filter(|(_, entry)| entry.secret == Some(false));
    let known = known.with_plain(plain.map(|(name, _)| name), []);
    let extra_ca = settings.network.and_then(|network| network.extra_ca);
    Ok(GateContext {
        policy: settings.policy.unwrap_or_default(),
        known,
        hook_paths: repo.hook_paths(),
        settings_files: Vec::from_iter(
            extra_ca.and_then(|ca| repo.relative(&folder.as_path().join(ca))),
        ),
    })
}

/// The real values that this machine has for the project, which a server or CI seldom does.
fn known_secrets(
    repo: &Repo,
    env_files: &[EnvFile],
    named: Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<KnownSecrets> {
    let Some(home) = Home::locate().ok().filter(|_| !repo.is_bare()) else {
        return Ok(KnownSecrets::default());
    };
    // Nothing here reaches a service, so there is nothing to share or to flush.
    let project = Project::around(repo.clone(), &home, &Invocation::default());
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
    settings.shadow_env.extend(named);
    settings.shadow_env.sort();
    settings.shadow_env.dedup();
    Ok(project
        .vault_of(&settings, env_files, None)?
        .known()
        .clone())
}
