use crate::config::{Config, Untrusted};
use crate::flow::project::{Project, require_trust};
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

/// Agree to the settings in this project's .ftlconfig that widen access or loosen yours
#[derive(clap::Args)]
pub struct Arguments {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let project = Project::here()?;
    let mut config = config(&project)?;
    if config.untrusted.is_none() {
        config.trust(&project.home)?;
        ui::say("Nothing in this project's settings is waiting to be trusted.");
        return Ok(());
    }
    // A file that is gone and the one that takes over each have a question.
    while let Some(untrusted) = &config.untrusted {
        show(untrusted);
        match if arguments.yes { Some(true) } else { ask()? } {
            Some(true) => untrusted.trust(&project.home)?,
            Some(false) => return Err(Failure::refused("the settings stay untrusted")),
            None => {
                return Err(
                    Failure::usage("no answer was given").hint("agree with `ftl trust --yes`")
                );
            }
        }
        config = project.config()?;
    }
    ui::say("Trusted. FTL asks again if they change.");
    Ok(())
}

/// The settings, with their warnings shown.
pub fn config(project: &Project) -> Result<Config> {
    let config = project.config()?;
    config.warnings.iter().for_each(ui::warn);
    Ok(config)
}

/// The settings in full, asking for trust first if that is needed and someone is there.
pub fn trusted_config(project: &Project) -> Result<Config> {
    let mut config = config(project)?;
    while let Some(untrusted) = config.untrusted.as_ref().filter(|_| prompt::has_terminal()) {
        show(untrusted);
        if ask()? != Some(true) {
            break;
        }
        untrusted.trust(&project.home)?;
        config = project.config()?;
    }
    require_trust(config)
}

fn show(untrusted: &Untrusted) {
    let file = untrusted.file.display();
    if !untrusted.keys.is_empty() {
        ui::heading(&format!(
            "{file} has settings that decide what an agent can reach"
        ));
        ui::say(format!(
            "{:#}",
            serde_json::Value::Object(untrusted.keys.clone())
        ));
    }
    if !untrusted.loosenings.is_empty() {
        ui::heading(&format!("{file} loosens your settings"));
        untrusted
            .loosenings
            .iter()
            .for_each(|loosening| ui::say(format!("  {loosening}")));
    }
}

fn ask() -> std::io::Result<Option<bool>> {
    prompt::confirm("Trust these settings?")
}
