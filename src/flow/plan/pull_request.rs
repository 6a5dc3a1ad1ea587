//! Pushes an approved branch, and opens its pull request.

use serde::{Deserialize, Serialize};

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::trailers::Trailers;
use ftl_services::outreach::github::{self, GitHub, NewPullRequest};
use ftl_services::outreach::{self, OutreachError, inert};

use super::credential_filter::CredentialFilter;
use super::tools::Tools;
use crate::flow::context::{Context, Project};
use crate::flow::patch::moved;
use crate::flow::records::{proof, tasks};
use crate::flow::{Failure, Result};

pub use ftl_services::outreach::github::PullRequest;

const MAX_TITLE_COLUMNS: usize = 72;
/// The limit for each section, which keeps the description below GitHub's 65,536 characters.
const MAX_BLOCK_CHARACTERS: usize = 4000;
/// The most lines that a list in the description shows.
const MAX_LISTED: usize = 50;

/// Where a pull request goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequestTarget {
    pub remote: String,
    /// The repository on GitHub, as `owner/name`.
    pub repository: String,
    /// The branch to merge into, if the user chose one.
    pub base: Option<String>,
    /// The branch that the user was on.
    pub current: Option<String>,
}

/// A push and a pull request that are ready to send, with all that the user is asked to confirm.
pub struct PreparedPullRequest {
    pub target: PullRequestTarget,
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
    /// The pull request that the branch has already, if any.
    pub existing: Option<PullRequest>,
    pub proposal: NewPullRequest,
    github: GitHub,
}

impl PullRequestTarget {
    /// Chooses the remote, and finds its repository on GitHub. Does not use the network.
    pub fn find(project: &Project, remote: Option<&str>, base: Option<&str>) -> Result<Self> {
        let repo = &project.repo;
        let remotes = project.repo.remotes()?;
        let chosen = remote.map(String::from).or(repo.preferred_remote()?);
        let remote = match (chosen, &remotes[..]) {
            (Some(chosen), _) => chosen,
            (None, [only]) => only.clone(),
            (None, _) => "origin".into(),
        };
        if !remotes.contains(&remote) {
            return Err(Failure::not_ready(format!(
                "this repository has no remote named `{remote}`"
            ))
            .hint("add one with `git remote add`, or choose one with --remote"));
        }
        let has_own_endpoint = project
            .environment
            .get("GITHUB_API_URL")
            .is_some_and(|url| !url.is_empty());
        let mut urls = repo.push_urls(&remote)?;
        urls.extend(repo.written_url(&remote)?);
        let find_repository = |on_any_host| {
            urls.iter()
                .find_map(|url| github::repository_at(url, on_any_host))
        };
        // A URL on github.com is preferred, even if the user has set an endpoint.
        let repository = find_repository(false)
            .or_else(|| find_repository(has_own_endpoint))
            .ok_or_else(|| {
                Failure::not_ready(format!(
                    "the remote `{remote}` is not a repository on GitHub"
                ))
                .hint("choose another with --remote, or set GITHUB_API_URL for GitHub Enterprise")
            })?;
        let current = repo.current_branch()?;
        Ok(Self {
            remote,
            repository,
            base: base.map(String::from),
            current: current.and_then(|name| Some(name.strip_prefix("refs/heads/")?.into())),
        })
    }
}

impl PreparedPullRequest {
    /// Works out what would be pushed and opened. Reads from the remote and from GitHub, and
    /// changes nothing.
    pub fn new(
        tools: &Tools,
        target: &PullRequestTarget,
        name: &TaskName,
        title: Option<&str>,
    ) -> Result<Self> {
        let context = tools.context;
        let repo = &context.repo;
        let (task, tip) = approved(context, name)?;
        let github = tools.github(target)?;
        let existing = github.existing(&name.branch(), &tip.to_string())?;

        let urls = repo.push_urls(&target.remote)?;
        let [url] = &urls[..] else {
            return Err(Failure::refused(format!(
                "the remote `{}` pushes to several places",
                target.remote
            ))
            .hint("use --remote to choose a remote that pushes only to GitHub"));
        };
        let branches = repo.branches_at(url)?;
        let commits = repo.unpublished(tip, &target.remote, &branches)?;
        let others = count_other_commits(context, &task, &commits)?;
        // The user's current branch is the default base only if the task started from it.
        let mut base = target.base.clone();
        if let Some(current) = &target.current
            && base.is_none()
            && *current != name.branch()
            && branches.contains_key(current)
            && repo.descends(
                repo.resolve(&format!("refs/heads/{current}"))?,
                rounds(&task).next().and_then(|first| first.base),
            )?
        {
            base = Some(current.clone());
        }
        let base = base.map_or_else(|| github.default_branch(), Ok)?;
        if !branches.contains_key(&base) {
            return Err(
                Failure::refused(format!("`{}` has no branch `{base}`", target.remote))
                    .hint("push it first, or choose another with --base"),
            );
        }

        let credential_filter = CredentialFilter::new(context)?;
        let title = match title {
            Some(title) => inert::title(&credential_filter.clean(title)?),
            None => default_title(&task, name, &credential_filter)?,
        };
        let approver = Trailers::parse(&repo.commit(tip)?.message).map(|(found, _)| found.approver);
        Ok(Self {
            proposal: NewPullRequest {
                head: name.branch(),
                body: describe(
                    &task,
                    tip,
                    &approver.unwrap_or_default(),
                    &credential_filter,
                )?,
                base,
                title,
            },
            is_pushed: branches.get(&name.branch()) == Some(&tip),
            others,
            url: without_credentials(url),
            target: target.clone(),
            name: name.clone(),
            tip,
            commits,
            existing,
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
                .push(&self.target.remote, self.tip, &self.name)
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
    let tips = rounds(task).filter_map(|round| Some(round.approval.as_ref()?.tip.to_string()));
    let mut tips: Vec<_> = tips.collect();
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

/// Makes a title from the first line of the task's first request.
fn default_title(
    task: &Task,
    name: &TaskName,
    credential_filter: &CredentialFilter,
) -> Result<String> {
    let first_round = rounds(task).next().unwrap_or(task);
    let prompt = credential_filter.clean(&first_round.prompt)?;
    let line = inert::title(prompt.lines().next().unwrap_or(name.as_str()));
    Ok(console::truncate_str(&line, MAX_TITLE_COLUMNS, "...").into())
}

/// Returns the rounds of `task`, oldest first.
fn rounds(task: &Task) -> impl Iterator<Item = &Task> {
    task.earlier.iter().chain([task])
}

/// Writes the pull request's description. Only the headings are Markdown: all other text is in code
/// blocks, whoever wrote it.
fn describe(
    task: &Task,
    tip: CommitId,
    approver: &str,
    credential_filter: &CredentialFilter,
) -> Result<String> {
    let list = |mut lines: Vec<String>, none: &str| {
        if let Some(more @ 1..) = lines.len().checked_sub(MAX_LISTED) {
            lines.truncate(MAX_LISTED);
            lines.push(format!("and {more} more"));
        }
        if lines.is_empty() {
            none.into()
        } else {
            lines.join("\n")
        }
    };
    let requests = Vec::from_iter(rounds(task).map(Task::brief)).join("\n\n");
    let tests = task.tests.iter().map(|run| {
        if run.commit == task.commit {
            run.to_string()
        } else {
            format!("{run} (before files were skipped or added at approval)")
        }
    });
    let withheld = rounds(task).flat_map(|round| &round.withheld);
    let withheld = withheld.map(|file| format!("{} [{}]", file.path, file.rule));
    let mut approval = vec![format!("{approver} approved {tip}")];
    for round in rounds(task).filter_map(|round| round.approval.as_ref()) {
        approval.extend(round.allowed.iter().map(|path| format!("allowed: {path}")));
        approval.extend(round.skipped.iter().map(|path| format!("skipped: {path}")));
    }
    let sections = [
        ("Task", Some(requests)),
        ("What the agent says it did", task.summary.clone()),
        ("Tests", Some(list(tests.collect(), "none were run"))),
        ("Withheld files", Some(list(withheld.collect(), "none"))),
        ("Approval", Some(list(approval, ""))),
    ];
    let mut parts = Vec::new();
    for (heading, text) in sections {
        let Some(text) = text else { continue };
        let mut text = credential_filter.clean(&text)?;
        if let Some((end, _)) = text.char_indices().nth(MAX_BLOCK_CHARACTERS) {
            text.replace_range(end.., "...");
        }
        parts.push(format!("## {heading}\n\n{}", inert::block(&text)));
    }
    Ok(parts.join("\n\n"))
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
