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
    /// Change your settings for every project, instead of this project's .ftlconfig
    #[arg(long, global = true)]
    global: bool,
    #[command(flatten)]
    aws: aws::Arguments,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List each setting that is set, and the file that sets it
    Show,
    /// Print one setting
    Get {
        /// The setting's name, such as network.allow
        key: String,
    },
    /// Change one setting
    Set {
        /// The setting's name, such as network.allow
        key: String,
        /// The new value. It is read as JSON if possible, and otherwise as text
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Set the project's language
    Language {
        /// A programming language, such as python
        language: String,
    },
    /// Set the language of one folder
    Map {
        /// The folder's path in the project
        prefix: String,
        /// A programming language, such as python
        language: String,
    },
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
            // Text such as `true` or `7` is valid JSON, but may be meant as a command or a name.
            // So if the setting refuses the JSON value, it is tried as text.
            let as_json = serde_json::from_str(&value)
                .ok()
                .map(|parsed| set(&keys, parsed));
            match as_json {
                Some(Err(failure)) => set(&keys, value.into()).or(Err(failure)),
                Some(Ok(())) => Ok(()),
                None => set(&keys, value.into()),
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
        let object = |origin: settings::SettingOrigin| {
            let file = origin.file.to_string_lossy();
            json!({"key": origin.key, "value": origin.value, "file": file})
        };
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
