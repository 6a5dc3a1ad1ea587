//! Pushes an approved branch, and opens its pull request.

use serde::{Deserialize, Serialize};

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::trailers::Trailers;
use ftl_services::outreach::github::{self, GitHub, Proposal};
use ftl_services::outreach::{self, OutreachError, inert};

use super::screen::Screen;
use super::tools::Tools;
use crate::flow::context::{Context, Project};
use crate::flow::patch::moved;
use crate::flow::records::{proof, tasks};
use crate::flow::{Failure, Result};

pub use ftl_services::outreach::github::PullRequest;

const MAX_TITLE_COLUMNS: usize = 72;
/// It keeps the whole text below GitHub's limit of 65,536 characters.
const MAX_BLOCK_CHARACTERS: usize = 4000;

const MAX_LISTED: usize = 50;

/// Where a pull request goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub remote: String,
    /// `owner/name`.
    pub repository: String,
    /// The user's own choice of a branch to merge into.
    pub base: Option<String>,
    /// The branch that the user was on.
    pub current: Option<String>,
}

/// All that a yes to a pull request agrees to.
pub struct Offer {
    pub target: Target,
    /// Where the push goes, without any credential.
    pub url: String,
    pub name: TaskName,
    pub tip: CommitId,
    /// Whether the remote's branch is at `tip` already.
    pub is_pushed: bool,
    /// The commits that the remote lacks, newest first.
    pub commits: Vec<String>,
    /// How many of those are not the task's approved patches.
    pub others: usize,
    pub existing: Option<PullRequest>,
    pub proposal: Proposal,
    github: GitHub,
}

impl Target {
    /// Asks no server.
    pub fn find(project: &Project, remote: Option<&str>, base: Option<&str>) -> Result<Self> {
        let repo = &project.repo;
        let remotes = project.repo.remotes()?;
        let remote = match (
            remote.map(String::from).or(repo.preferred_remote()?),
            &remotes[..],
        ) {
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
        let first = |anywhere| {
            urls.iter()
                .find_map(|url| github::repository_at(url, anywhere))
        };
        let repository = first(false)
            .or_else(|| first(has_own_endpoint))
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

impl Offer {
    /// Reads from the remote and from GitHub, and changes nothing.
    pub fn new(
        tools: &Tools,
        target: &Target,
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
            .hint("choose one that pushes to GitHub alone with --remote"));
        };
        let branches = repo.branches_at(url)?;
        let commits = repo.unpublished(tip, &target.remote, &branches)?;
        let tips = rounds(&task).filter_map(|round| Some(round.approval.as_ref()?.tip.to_string()));
        let mut tips: Vec<_> = tips.collect();
        // The user may have reworded or squashed those commits since.
        if let Some(moved) = moved::Moved::find(context, &task)? {
            tips.extend(moved.branch.commits.iter().map(CommitId::to_string));
        }
        let is_own = |line: &&String| {
            let id = line.split(' ').next().unwrap_or_default();
            tips.iter().any(|tip| tip.starts_with(id))
        };
        // The branch that the user is on is the base only if the task grew from it.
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

        let screen = Screen::new(context)?;
        let title = match title {
            Some(title) => inert::title(&screen.clean(title)?),
            None => {
                let prompt = screen.clean(&rounds(&task).next().unwrap_or(&task).prompt)?;
                let line = inert::title(prompt.lines().next().unwrap_or(name.as_str()));
                console::truncate_str(&line, MAX_TITLE_COLUMNS, "...").into()
            }
        };
        let approver = Trailers::parse(&repo.commit(tip)?.message).map(|(found, _)| found.approver);
        Ok(Self {
            proposal: Proposal {
                head: name.branch(),
                body: describe(&task, tip, &approver.unwrap_or_default(), &screen)?,
                base,
                title,
            },
            is_pushed: branches.get(&name.branch()) == Some(&tip),
            others: commits.len() - commits.iter().filter(is_own).count(),
            url: without_credentials(url),
            target: target.clone(),
            name: name.clone(),
            tip,
            commits,
            existing,
            github,
        })
    }

    /// The pull request, if there is nothing left to do.
    pub fn fulfilled(&self) -> Option<&PullRequest> {
        let pull = self.existing.as_ref()?;
        // A merged branch is often deleted, and must not come back.
        (self.is_pushed || pull.state != "open").then_some(pull)
    }

    /// Returns the pull request's address.
    pub(super) fn accept(&self, project: &Project) -> outreach::Result<String> {
        if !self.is_pushed {
            // Pushing one commit twice does no harm, so a failure need not be asked about.
            project
                .repo
                .push(&self.target.remote, self.tip, &self.name)
                .map_err(|error| OutreachError::Refused(error.to_string()))?;
        }
        Ok(match &self.existing {
            Some(pull) => pull.html_url.clone(),
            None => {
                self.github
                    .open(&self.proposal, &self.tip.to_string())?
                    .html_url
            }
        })
    }
}

/// The task, and the commit that the user approved, if its branch is still there.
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
            Failure::refused(format!("`{branch}` no longer holds the approved change"))
                .hint(format!("`git branch NEW {tip}` makes a branch of it")),
        );
    }
    Ok((task, tip))
}

fn rounds(task: &Task) -> impl Iterator<Item = &Task> {
    task.earlier.iter().chain([task])
}

/// Only the headings are Markdown. All else is in code blocks, whoever wrote it.
fn describe(task: &Task, tip: CommitId, approver: &str, screen: &Screen) -> Result<String> {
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
    let asked = Vec::from_iter(rounds(task).map(Task::brief)).join("\n\n");
    let tests = task
        .tests
        .iter()
        .map(|run| match run.commit == task.commit {
            true => run.to_string(),
            false => format!("{run} (before files were skipped or added at approval)"),
        });
    let withheld = rounds(task).flat_map(|round| &round.withheld);
    let withheld = withheld.map(|file| format!("{} [{}]", file.path, file.rule));
    let mut approval = vec![format!("{approver} approved {tip}")];
    for round in rounds(task).filter_map(|round| round.approval.as_ref()) {
        approval.extend(round.allowed.iter().map(|path| format!("allowed: {path}")));
        approval.extend(round.skipped.iter().map(|path| format!("skipped: {path}")));
    }
    let sections = [
        ("Task", Some(asked)),
        ("What the agent says it did", task.summary.clone()),
        ("Tests", Some(list(tests.collect(), "none were run"))),
        ("Withheld files", Some(list(withheld.collect(), "none"))),
        ("Approval", Some(list(approval, ""))),
    ];
    let mut parts = Vec::new();
    for (heading, text) in sections {
        let Some(text) = text else { continue };
        let mut text = screen.clean(&text)?;
        if let Some((end, _)) = text.char_indices().nth(MAX_BLOCK_CHARACTERS) {
            text.replace_range(end.., "...");
        }
        parts.push(format!("## {heading}\n\n{}", inert::block(&text)));
    }
    Ok(parts.join("\n\n"))
}

/// A token may stand in an HTTP URL as the user's name, too.
fn without_credentials(text: &str) -> String {
    match url::Url::parse(text) {
        Ok(mut url) if url.scheme().starts_with("http") => {
            let _ = (url.set_username(""), url.set_password(None));
            url.into()
        }
        _ => text.into(),
    }
}
