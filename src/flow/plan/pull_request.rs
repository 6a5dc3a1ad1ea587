//! Pushes an approved branch, and opens its pull request.

mod route;
mod template;
mod wording;

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::task::{State, Task};
use ftl_services::outreach::github::{GitHub, NewPullRequest};
use ftl_services::outreach::{self, OutreachError};

use self::route::Route;
use super::tools::Tools;
use crate::flow::context::{Context, Project};
use crate::flow::patch::{commits, moved};
use crate::flow::records::{proof, tasks};
use crate::flow::{Failure, Result};

pub use ftl_services::outreach::github::PullRequest;

pub use self::route::PullRequestTarget;
pub use self::wording::Wording;

/// A push and a pull request that are ready to send, with all that the user is asked to confirm.
pub struct PreparedPullRequest {
    /// The remote that the branch is pushed to.
    remote: String,
    /// The URL that the push goes to, with any credential removed.
    pub url: String,
    pub name: TaskName,
    pub tip: CommitId,
    /// Whether the remote's branch is at `tip` already.
    pub is_pushed: bool,
    /// The commits that the remote lacks, newest first.
    pub commits: Vec<String>,
    /// How many of `commits` are not the task's approved patches.
    pub others: usize,
    /// The commits that a fork has published, and that the upstream's base lacks, so that the pull
    /// request has them too. None if that base has not been fetched.
    pub from_fork: Option<Vec<String>>,
    /// How many of `from_fork` are not the task's approved patches.
    pub others_from_fork: usize,
    /// The pull request that the branch has already, if any.
    pub existing: Option<PullRequest>,
    pub proposal: NewPullRequest,
    github: GitHub,
}

impl PreparedPullRequest {
    /// Works out what would be pushed and opened. Reads from the remote and from GitHub, and
    /// changes nothing.
    pub fn new(
        tools: &Tools,
        target: &PullRequestTarget,
        name: &TaskName,
        wording: &Wording,
    ) -> Result<Self> {
        let context = tools.context;
        let repo = &context.repo;
        let (task, tip) = approved(context, name)?;
        let name = &task.name;
        let github = tools.github()?;
        let route = Route::find(context, &github, target, &task, tip)?;
        let commits = repo.unpublished(tip, &route.remote, &route.published)?;
        let others = count_other_commits(context, &task, &commits)?;
        let from_fork = if !route.source.is_in_fork() {
            Some(Vec::new())
        } else if route.upstream_base.is_empty() {
            None
        } else {
            let mut proposed = repo.unpublished(tip, &route.remote, &route.upstream_base)?;
            proposed.retain(|commit| !commits.contains(commit));
            Some(proposed)
        };
        let on_fork = from_fork.as_deref().unwrap_or_default();
        let others_from_fork = count_other_commits(context, &task, on_fork)?;
        Ok(Self {
            is_pushed: route.published.get(&name.branch()) == Some(&tip),
            proposal: NewPullRequest {
                head: route.source,
                base: route.base,
                title: wording.title(context, &task, tip)?,
                body: wording.body(context, &task, tip)?,
                is_draft: wording.is_draft,
            },
            others,
            url: without_credentials(&route.url),
            remote: route.remote,
            name: name.clone(),
            tip,
            commits,
            from_fork,
            others_from_fork,
            existing: route.existing,
            github,
        })
    }

    /// Returns the existing pull request if there is nothing left to push or open.
    pub fn already_published(&self) -> Option<&PullRequest> {
        let pull = self.existing.as_ref()?;
        // A merged branch is often deleted on the remote, and must not be pushed again.
        (self.is_pushed || pull.state != "open").then_some(pull)
    }

    /// Pushes the branch and opens the pull request, each only if needed. Returns the pull
    /// request's URL.
    pub(super) fn publish(&self, project: &Project) -> outreach::Result<String> {
        if !self.is_pushed {
            // Pushing a commit twice does no harm, so any failure counts as `Refused` and not as
            // `Unknown`.
            project
                .repo
                .push(&self.remote, self.tip, &self.name)
                .map_err(|error| OutreachError::Refused(error.to_string()))?;
        }
        if let Some(pull) = &self.existing {
            return Ok(pull.html_url.clone());
        }
        let pull = self.github.open(&self.proposal, &self.tip.to_string())?;
        Ok(pull.html_url)
    }
}

/// Returns the task and the commit that the user approved. Fails unless the approval was given on
/// this machine, and the task's branch is at that commit.
fn approved(context: &Context, name: &TaskName) -> Result<(Task, CommitId)> {
    let task = tasks::find(context, name)?.task;
    let name = &task.name;
    let branch = name.branch();
    let tip = match (task.state, &task.approval) {
        (State::Approved | State::Applied, Some(approval)) => approval.tip,
        (state, _) => {
            return Err(
                Failure::refused(format!("`{name}` is {state}, not approved")).hint(format!(
                    "only what you approve with `ftl review {name}` is pushed"
                )),
            );
        }
    };
    if !proof::exists(context, &task) {
        return Err(
            Failure::refused(format!("`{name}` was not approved on this machine"))
                .hint(format!("read it with `ftl review {branch}`")),
        );
    }
    let tip = moved::approved_tip(context, &task, tip)?;
    if context.repo.branch_tip(name)? != Some(tip) {
        return Err(
            Failure::refused(format!("`{branch}` no longer holds the approved change")).hint(
                format!("`git branch NEW {tip}` puts that change on a new branch"),
            ),
        );
    }
    Ok((task, tip))
}

/// Counts the `commits` that are not approved patches of `task`. Each line starts with a short id.
fn count_other_commits(context: &Context, task: &Task, commits: &[String]) -> Result<usize> {
    let mut tips = Vec::new();
    for round in task.rounds() {
        tips.extend(round.approved_tip().map(|tip| tip.to_string()));
        let own = commits::of_round(&context.repo, round)?;
        tips.extend(own.iter().map(|commit| commit.id.to_string()));
    }
    // The user may have reworded or squashed those commits since approving them.
    if let Some(moved) = moved::MovedBranch::find(context, task)? {
        tips.extend(moved.branch.commits.iter().map(CommitId::to_string));
    }
    let is_other = |line: &&String| {
        let id = line.split(' ').next().unwrap_or_default();
        !tips.iter().any(|tip| tip.starts_with(id))
    };
    Ok(commits.iter().filter(is_other).count())
}

/// Removes the password from an HTTP URL. Removes the user name too, since that may be a token.
fn without_credentials(text: &str) -> String {
    match url::Url::parse(text) {
        Ok(mut url) if url.scheme().starts_with("http") => {
            let _ = url.set_username("");
            let _ = url.set_password(None);
            url.into()
        }
        _ => text.into(),
    }
}
