use std::io;

use ftl_core::domain::io_error::IoContext;

use crate::cli::access::trust;
use crate::flow::admin::settings;
use crate::flow::cloud::wizard;
use crate::flow::context::Invocation;
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

const PREFIX_SETTING: &str = "secrets_manager_prefix";

/// The flags of `ftl config --aws`.
#[derive(clap::Args)]
#[group(id = "aws-arguments")]
pub struct Arguments {
    /// Set up a bucket, a log group and a guardrail in your AWS account, and use them
    #[arg(long)]
    pub aws: bool,
    /// With --aws: do not ask
    #[arg(short, long, requires = "aws")]
    yes: bool,
    /// With --aws: read the secrets under this prefix in Secrets Manager, instead of .env
    #[arg(long, value_name = "PREFIX", requires = "aws")]
    secrets_prefix: Option<String>,
}

pub fn run(invocation: &Invocation, arguments: Arguments, is_global: bool) -> Result<()> {
    let context = trust::trusted_context(invocation)?;
    let plan = wizard::plan(&context)?;
    let mut prefix = arguments.secrets_prefix;
    if prefix.is_none()
        && context.config.settings.secrets_manager_prefix.is_none()
        && !arguments.yes
        && prompt::has_terminal()
    {
        ui::To::Stderr
            .write("A prefix in Secrets Manager to use in place of .env (Enter for none): ");
        prefix = io::stdin().lines().next().transpose().doing("read stdin")?;
    }
    let prefix = prefix
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty());

    ui::heading(&format!("As {}, in {}", plan.caller, plan.region));
    for step in &plan.steps {
        let verb = if step.is_done { "keep" } else { "create" };
        ui::detail(format!("{verb:6}  {step}"));
    }
    if let Some(prefix) = &prefix {
        ui::detail(format!("read    secrets under {prefix}, in place of .env"));
    }
    ui::say("Snapshots of your source will be uploaded, and AWS charges for what is used.");
    let answer = if arguments.yes {
        Some(true)
    } else {
        prompt::confirm("Go ahead, and save the settings?")?
    };
    match answer {
        Some(true) => {}
        Some(false) => return Err(Failure::refused("nothing was changed")),
        None => {
            return Err(
                Failure::usage("no answer was given, so nothing was changed")
                    .hint("agree with `ftl config --aws --yes`"),
            );
        }
    }

    let outcome = plan.carry_out();
    for (key, value) in outcome
        .settings
        .into_iter()
        .chain(prefix.map(|prefix| (PREFIX_SETTING, prefix)))
    {
        let file = settings::set(&[key], value.clone().into(), is_global)?;
        ui::say(format!("Set {key} to {value} in {}.", file.display()));
    }
    if outcome.errors.is_empty() {
        return Ok(());
    }
    Err(Failure::not_ready("a part of AWS is not set up")
        .details(outcome.errors)
        .hint("run `ftl config --aws` again once you have fixed that; it keeps what it has already set up"))
}
