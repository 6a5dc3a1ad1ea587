use serde_json::{Value, json};

use super::aws;
use crate::cli::access::trust;
use crate::config::Config;
use crate::flow::admin::settings;
use crate::flow::context::{Invocation, Project};
use crate::flow::{Failure, Result};
use crate::ui::{self, escape, table};

/// Show or change settings
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Change your settings for every project, not this one's .ftlconfig
    #[arg(long, global = true)]
    global: bool,
    #[command(flatten)]
    aws: aws::Arguments,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List what the settings files set, and where
    Show,
    /// Print one setting, by a name such as network.allow
    Get { key: String },
    /// Change one setting; VALUE is JSON, or else text
    Set {
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Set the project's language
    Language { language: String },
    /// Set the language of one folder
    Map { prefix: String, language: String },
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    if arguments.aws.aws {
        return match arguments.action {
            None => aws::run(invocation, arguments.aws, arguments.global),
            Some(_) => Err(Failure::usage(
                "`ftl config --aws` takes no further command",
            )),
        };
    }
    let set = |keys: &[&str], value: Value| {
        let file = settings::set(keys, value, arguments.global)?;
        ui::say(format!("Set {} in {}.", keys.join("."), file.display()));
        Ok(())
    };
    match arguments.action.unwrap_or(Action::Show) {
        Action::Show => show(&load(invocation)?, arguments.json),
        Action::Get { key } => match settings::get(&load(invocation)?, &key)? {
            Value::String(text) if !arguments.json => Ok(ui::output(escape::lines(&text) + "\n")?),
            value => Ok(ui::json(&value)?),
        },
        Action::Set { key, value } => {
            let keys: Vec<_> = key.split('.').collect();
            // `true` and `7` are also commands and names, where the setting takes text.
            let as_json = serde_json::from_str(&value)
                .ok()
                .map(|parsed| set(&keys, parsed));
            match as_json {
                Some(Err(failure)) => set(&keys, value.into()).or(Err(failure)),
                other => other.unwrap_or_else(|| set(&keys, value.into())),
            }
        }
        Action::Language { language } => set(&["language"], language.to_lowercase().into()),
        Action::Map { prefix, language } => set(
            &["language_overrides", prefix.trim_matches('/')],
            language.to_lowercase().into(),
        ),
    }
}

fn load(invocation: &Invocation) -> Result<Config> {
    let config = trust::load(&Project::here(invocation)?)?.config;
    if let Some(untrusted) = &config.untrusted {
        let file = untrusted.file.display();
        ui::warn(format!(
            "{file} has more settings, which wait for `ftl trust`"
        ));
    }
    Ok(config)
}

fn show(config: &Config, as_json: bool) -> Result<()> {
    let origins = settings::origins(config).into_iter();
    if as_json {
        let object = |o: settings::Origin| json!({"key": o.key, "value": o.value, "file": o.file.to_string_lossy()});
        return Ok(ui::json(&origins.map(object).collect::<Vec<_>>())?);
    }
    let rows = origins.map(|origin| {
        [
            origin.key,
            origin.value.to_string(),
            origin.file.display().to_string(),
        ]
    });
    Ok(ui::output(table::render(["KEY", "VALUE", "FROM"], rows))?)
}
