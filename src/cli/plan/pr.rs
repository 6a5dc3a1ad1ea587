use std::path::{Path, PathBuf};

use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::text;
use ftl_services::outreach::github;

use super::show;
use crate::cli::access::trust::trusted_context;
use crate::flow::context::{Invocation, Project};
use crate::flow::plan::pull_request::{PreparedPullRequest, PullRequestTarget, Wording};
use crate::flow::plan::tools::{ToolCall, Tools};
use crate::flow::{Failure, Result};
use crate::ui::{self, escape};

/// Push an approved task to GitHub, and open a pull request
#[derive(clap::Args)]
pub struct Arguments {
    /// An approved task
    name: TaskName,
    /// The pull request's title [default: the commit's subject]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    title: Option<String>,
    /// The whole description [default: the project's template, then an account of the task]
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        group = "description"
    )]
    body: Option<String>,
    /// Read the description from this file
    #[arg(long, value_name = "FILE", group = "description")]
    body_file: Option<PathBuf>,
    /// Start the description with this one of the project's templates
    #[arg(long, value_name = "NAME", group = "description")]
    template: Option<String>,
    /// Open the pull request as a draft
    #[arg(long)]
    draft: bool,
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
    /// The repository to open it on [default: the remote's, or for a fork its upstream]
    #[arg(long, value_name = "OWNER/NAME", value_parser = full_name)]
    repo: Option<String>,
}

fn full_name(text: &str) -> std::result::Result<String, &'static str> {
    let name = github::is_full_name(text).then(|| text.into());
    name.ok_or("write it as OWNER/NAME")
}

impl Destination {
    pub fn find(&self, project: &Project) -> Result<PullRequestTarget> {
        Ok(PullRequestTarget {
            upstream: self.repo.clone(),
            ..PullRequestTarget::find(project, self.remote.as_deref(), self.base.as_deref())?
        })
    }

    /// Applies these flags to the target of a plan that has started. Nothing but the user's own
    /// flags may change that target.
    pub fn amend(&self, project: &Project, target: &mut PullRequestTarget) -> Result<()> {
        if self.remote.is_some() {
            let found = self.find(project)?;
            target.remote = found.remote;
            target.repository = found.repository;
            target.is_guessed = false;
        }
        target.upstream = self.repo.clone().or(target.upstream.take());
        target.base = self.base.clone().or(target.base.take());
        Ok(())
    }
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let context = &trusted_context(invocation)?;
    let notify = ui::say;
    let tools = Tools { context, notify };
    let target = arguments.destination.find(context)?;
    let from_file = arguments.body_file.as_deref().map(read_body).transpose()?;
    let wording = Wording {
        title: arguments.title,
        body: arguments.body.or(from_file),
        template: arguments.template,
        is_draft: arguments.draft,
    };
    let offer = PreparedPullRequest::new(&tools, &target, &arguments.name, &wording)?;
    let texts = [&wording.title, &wording.body, &wording.template];
    if offer.existing.is_some() && (wording.is_draft || texts.iter().any(|text| text.is_some())) {
        ui::warn(
            "the pull request exists, so its title, description and draft state stay as they are",
        );
    }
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

fn read_body(path: &Path) -> Result<String> {
    if path == Path::new("-") {
        return Err(Failure::usage(
            "--body-file cannot read stdin, which answers the question before the push",
        )
        .hint("give it a file, or use --body"));
    }
    let bytes = std::fs::read(path).at(path).map_err(|error| {
        Failure::usage(&error)
            .hint("check the path that --body-file names")
            .caused_by(error)
    })?;
    Ok(text::decode(&bytes).into_owned())
}
