use std::path::PathBuf;

use ftl_core::domain::choice::Backend;

use super::own_setup;
use crate::flow::Result;
use crate::flow::admin::setup::{self, BuildOptions, BuildProgress, ChosenBackend};
use crate::flow::admin::surroundings::Surroundings;
use crate::flow::context::Invocation;
use crate::flow::context::agents::save_credential;
use crate::flow::failure::Exit;
use crate::ui::building::BuildView;
use crate::ui::{self, prompt};

/// Prepare this machine: a sandbox, its image and an API key
#[derive(clap::Args)]
pub struct Arguments {
    /// The kind of sandbox to use. Unless it is kubernetes or vm, the options below imply docker
    #[arg(long, env = "FTL_SANDBOX", ignore_case = true)]
    sandbox: Option<Backend>,
    /// What to put in the image. `tools` has no agent, `default` adds Claude Code, `agents` also
    /// adds Codex and Aider, and `full` also adds Go, Java and Rust
    #[arg(long, value_parser = ["tools", "default", "agents", "full"])]
    target: Option<String>,
    /// The Debian 12 image to build on
    #[arg(long, value_name = "IMAGE")]
    base: Option<String>,
    /// Your company's root certificates (PEM), to trust in the build and in the image
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The Docker network that the build uses
    #[arg(long, value_name = "NAME")]
    build_network: Option<String>,
    /// Run every build step again, even if the image is up to date
    #[arg(long)]
    rebuild: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let here = Surroundings::here(invocation)?;
    here.config().warnings.iter().for_each(ui::warn);
    if let Some(untrusted) = &here.config().untrusted {
        let file = untrusted.file.display();
        ui::warn(format!(
            "{file} is not used until you agree to it with `ftl trust`"
        ));
    }
    let Arguments {
        target,
        base,
        ca,
        build_network,
        rebuild,
        sandbox,
    } = arguments;
    let wants_image =
        rebuild || ca.is_some() || target.is_some() || base.is_some() || build_network.is_some();
    let options = here.config().settings.sandbox_options(sandbox);
    if !wants_image && super::apparmor::offer(&here, &options)? {
        return Ok(());
    }
    let found = setup::find_sandbox(options, wants_image)?;
    let company_ca = found
        .uses_image()
        .then(|| setup::company_ca(&here, ca.as_deref()))
        .transpose()?;
    ui::say(format!("Sandbox: {}.", found.description));
    if let Some(company_ca) = company_ca {
        let wanted = BuildOptions {
            base,
            target,
            company_ca,
            network: build_network,
            rebuild,
        };
        build(&found, &wanted)?;
    }
    own_setup::offer(&here, false, prompt::has_terminal())?;
    ask_for_key(&here)
}

fn build(found: &ChosenBackend, wanted: &BuildOptions) -> Result<()> {
    let mut view = None;
    let built = found.build_images(wanted, &mut |event| match event {
        BuildProgress::Current(image) => ui::say(format!("The image {image} is current.")),
        BuildProgress::NextStep(step) => ui::say(step),
        BuildProgress::Started(image) => view = Some(BuildView::start(image)),
        BuildProgress::Printed(piece) => view.iter_mut().for_each(|view| view.show(piece)),
        BuildProgress::Built(image) => view.take().into_iter().for_each(|view| view.finish(image)),
    });
    built.map_err(|failure| failure.details(view.map(BuildView::abandon).unwrap_or_default()))
}

fn ask_for_key(here: &Surroundings) -> Result<()> {
    let agent = here.agent()?;
    let Some(variable) = agent.profile().key_variables.first() else {
        ui::say("Key: the agent needs none.");
        return Ok(());
    };
    match here.find_key(&agent) {
        Ok(()) => ui::say("Key: found."),
        Err(failure) if failure.exit != Exit::NotReady => return Err(failure),
        Err(_) => {
            let question = format!("{variable} (hidden; Enter skips):");
            let typed = prompt::has_terminal().then(|| prompt::hidden(&question));
            let typed = typed.transpose()?.unwrap_or_default();
            if typed.trim().is_empty() {
                ui::say(format!(
                    "Key: none yet. `ftl code` needs one: save it with `ftl auth {variable}`."
                ));
                return Ok(());
            }
            let (name, file) = save_credential(variable, typed.trim())?;
            ui::say(format!("Key: saved in {}, as {name}.", file.display()));
        }
    }
    describe_models(here);
    ui::say("Next: `ftl doctor` tests it all, and `ftl init` sets up a project.");
    Ok(())
}

/// Says which model writes tests and reviews, and how to choose another.
fn describe_models(here: &Surroundings) {
    let settings = &here.config().settings;
    for (title, key, named) in [
        ("Tester", "tester", &settings.tester),
        ("Reviewer", "reviewer", &settings.reviewer),
    ] {
        ui::say(match named.as_deref().map(str::trim) {
            None => format!(
                "{title}: a small model, billed to your API key. `ftl config set --global {key} MODEL` names another, and \"\" none."
            ),
            Some("") => format!("{title}: off."),
            Some(name) => format!("{title}: {name}."),
        });
    }
}
