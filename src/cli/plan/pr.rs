use ftl_core::domain::id::TaskName;

use super::show;
use crate::cli::access::trust::trusted_context;
use crate::flow::context::{Invocation, Project};
use crate::flow::plan::pull_request::{PreparedPullRequest, PullRequestTarget};
use crate::flow::plan::tools::{ToolCall, Tools};
use crate::flow::{Failure, Result};
use crate::ui::{self, escape};

/// Push an approved task to GitHub, and open a pull request
#[derive(clap::Args)]
pub struct Arguments {
    /// An approved task
    name: TaskName,
    /// The pull request's title [default: the task's first line]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    title: Option<String>,
    #[command(flatten)]
    destination: Destination,
}

/// The flags that say where a pull request goes.
#[derive(clap::Args)]
pub struct Destination {
    /// The remote to push to [default: origin]
    #[arg(long)]
    remote: Option<String>,
    /// The branch to merge into [default: the one you are on, or else the repository's default]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
}

impl Destination {
    pub fn find(&self, project: &Project) -> Result<PullRequestTarget> {
        PullRequestTarget::find(project, self.remote.as_deref(), self.base.as_deref())
    }

    /// Applies these flags to the target of a plan that has started. Nothing but the user's own
    /// flags may change that target.
    pub fn amend(&self, project: &Project, target: &mut PullRequestTarget) -> Result<()> {
        if self.remote.is_some() {
            let found = self.find(project)?;
            target.remote = found.remote;
            target.repository = found.repository;
        }
        target.base = self.base.clone().or(target.base.take());
        Ok(())
    }
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let context = &trusted_context(invocation)?;
    let notify = ui::say;
    let tools = Tools { context, notify };
    let target = arguments.destination.find(context)?;
    let offer =
        PreparedPullRequest::new(&tools, &target, &arguments.name, arguments.title.as_deref())?;
    let url = match offer.already_published() {
        Some(pull) => {
            show::fulfilled(&offer, pull);
            pull.html_url.clone()
        }
        None => {
            let call = ToolCall::PullRequest(offer.into());
            if show::confirm(&call)? != Some(true) {
                return Err(Failure::refused(
                    "nothing was pushed or opened, because you did not confirm it",
                ));
            }
            tools.send(&call)?.unwrap_or_default()
        }
    };
    Ok(ui::output(escape::line(&url) + "\n")?)
}
