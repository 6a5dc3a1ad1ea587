use crate::config::Untrusted;
use crate::flow::context::{Context, Invocation, Project};
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

/// Review and accept the settings in this project's .ftlconfig
#[derive(clap::Args)]
pub struct Arguments {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    let mut config = load(&project)?.config;
    if config.untrusted.is_none() {
        config.trust(&project.home)?;
        ui::say("Nothing in this project's settings is waiting to be trusted.");
        return Ok(());
    }
    // There can be more than one question: about a settings file that was deleted, and then about
    // the file that takes its place.
    while let Some(untrusted) = &config.untrusted {
        show(untrusted);
        let answer = if arguments.yes { Some(true) } else { ask()? };
        match answer {
            Some(true) => untrusted.trust(&project.home)?,
            Some(false) => return Err(Failure::refused("the settings stay untrusted")),
            None => {
                return Err(
                    Failure::usage("no answer was given").hint("agree with `ftl trust --yes`")
                );
            }
        }
        config = project.load_config()?;
    }
    ui::say("Trusted. FTL asks again if they change.");
    Ok(())
}

/// Loads the project's settings, whether or not they are trusted, and prints their warnings.
pub fn load(project: &Project) -> Result<Context> {
    let context = project.load_context()?;
    context.config.warnings.iter().for_each(ui::warn);
    Ok(context)
}

/// Calls [`load_trusted`] for the project that holds the current folder.
pub fn trusted_context(invocation: &Invocation) -> Result<Context> {
    load_trusted(&Project::here(invocation)?)
}

/// Loads the project's settings, and fails unless they are trusted. In a terminal, it first asks
/// the user to trust them.
pub fn load_trusted(project: &Project) -> Result<Context> {
    let mut context = load(project)?;
    while let Some(untrusted) = &context.config.untrusted
        && prompt::has_terminal()
    {
        show(untrusted);
        if ask()? != Some(true) {
            break;
        }
        untrusted.trust(&project.home)?;
        context = project.load_context()?;
    }
    context.require_trust()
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

fn ask() -> Result<Option<bool>> {
    Ok(prompt::confirm("Trust these settings?")?)
}
