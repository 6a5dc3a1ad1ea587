//! Decides where a branch is pushed, and which repository and branch get its pull request. The two
//! repositories differ for a user who works from a fork.

use serde::{Deserialize, Serialize};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::task::Task;
use ftl_repo::push::Branches;
use ftl_services::outreach::github::{self, GitHub, PullRequest, Repository, Source};

use crate::flow::context::Project;
use crate::flow::{Failure, Result};

/// The usual name of the remote for the repository that a fork was made from.
const UPSTREAM_REMOTE: &str = "upstream";

/// Where a pull request goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequestTarget {
    pub remote: String,
    /// The remote's repository on GitHub, as `owner/name`.
    pub repository: String,
    /// The repository to open the pull request on, if the user chose one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
    /// Whether neither a flag nor a setting chose `remote`, so that a fork may take its place.
    #[serde(default)]
    pub is_guessed: bool,
    /// The branch to merge into, if the user chose one.
    pub base: Option<String>,
    /// The branch that the user was on.
    pub current: Option<String>,
}

/// A target, completed with what GitHub and the remote say.
pub(super) struct Route {
    pub remote: String,
    /// The URL that the push goes to.
    pub url: String,
    pub source: Source,
    pub base: String,
    /// The remote's branches, and for a fork also the base as it was last fetched.
    pub published: Branches,
    /// For a fork, only that base. Empty if it has never been fetched.
    pub upstream_base: Branches,
    /// The pull request that the branch has already, if any.
    pub existing: Option<PullRequest>,
}

/// A remote whose repository is on GitHub.
#[derive(Clone)]
struct Remote {
    name: String,
    repository: String,
}

impl PullRequestTarget {
    /// Chooses the remote, and finds its repository on GitHub. Does not use the network.
    pub fn find(project: &Project, remote: Option<&str>, base: Option<&str>) -> Result<Self> {
        let repo = &project.repo;
        let remotes = project.repo.remotes()?;
        let chosen = remote.map(String::from).or(repo.preferred_remote()?);
        let is_guessed = chosen.is_none();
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
        let repository = repository_of(project, &remote)?.ok_or_else(|| {
            Failure::not_ready(format!(
                "the remote `{remote}` is not a repository on GitHub"
            ))
            .hint("choose another with --remote, or set GITHUB_API_URL for GitHub Enterprise")
        })?;
        let current = repo.current_branch()?;
        Ok(Self {
            remote,
            repository,
            upstream: None,
            is_guessed,
            base: base.map(String::from),
            current: current.and_then(|name| Some(name.strip_prefix("refs/heads/")?.into())),
        })
    }
}

impl Route {
    pub fn find(
        project: &Project,
        github: &GitHub,
        target: &PullRequestTarget,
        task: &Task,
        tip: CommitId,
    ) -> Result<Self> {
        let repo = &project.repo;
        let remotes = remotes_on_github(project)?;
        let (remote, about) = choose_remote(github, target, &remotes)?;
        let named_upstream = remotes.iter().find(|it| it.name == UPSTREAM_REMOTE);
        // A copy that GitHub does not count as a fork cannot open a pull request upstream.
        let named_upstream =
            named_upstream.filter(|it| about.fork != Some(false) && it.name != remote.name);
        let to = target.upstream.as_deref();
        let to = to.or(named_upstream.map(|it| it.repository.as_str()));
        let mut source = Source {
            branch: task.name.branch(),
            to: to.or(about.parent()).unwrap_or(&remote.repository).into(),
            from: remote.repository,
        };
        let mut existing = github.existing(&source, &tip.to_string())?;
        // The user may have opened it on the fork itself.
        if existing.is_none() && source.is_in_fork() && target.upstream.is_none() {
            let within_fork = Source {
                branch: source.branch.clone(),
                from: source.from.clone(),
                to: source.from.clone(),
            };
            existing = github.existing(&within_fork, &tip.to_string())?;
            if existing.is_some() {
                source = within_fork;
            }
        }

        let [url] = <[String; 1]>::try_from(repo.push_urls(&remote.name)?).map_err(|_| {
            Failure::refused(format!(
                "the remote `{}` pushes to several places",
                remote.name
            ))
            .hint("use --remote to choose a remote that pushes only to GitHub")
        })?;
        let mut published = repo.branches_at(&url)?;
        let has_branch = |branch: &str| -> Result<bool> {
            if source.is_in_fork() {
                return Ok(github.has_branch(&source.to, branch)?);
            }
            Ok(published.contains_key(branch))
        };
        let missing = |base: &str| {
            let place = if source.is_in_fork() {
                &source.to
            } else {
                &remote.name
            };
            Failure::refused(format!("`{place}` has no branch `{base}`"))
                .hint("push it first, or choose another with --base")
        };
        let base = match (&target.base, grown_from(project, target, task, has_branch)?) {
            (Some(base), _) if !has_branch(base)? => return Err(missing(base)),
            (Some(base), _) => base.clone(),
            (None, Some(base)) => base,
            (None, None) if source.is_in_fork() => github.repository(&source.to)?.default_branch,
            (None, None) if has_branch(&about.default_branch)? => about.default_branch,
            (None, None) => return Err(missing(&about.default_branch)),
        };
        // A fork that lags behind lacks commits that the upstream has published already.
        let is_upstream =
            |it: &&Remote| source.is_in_fork() && it.repository.eq_ignore_ascii_case(&source.to);
        let mut upstream_base = Branches::new();
        for upstream in remotes.iter().filter(is_upstream) {
            let fetched = format!("refs/remotes/{}/{base}", upstream.name);
            upstream_base.extend(repo.resolve(&fetched)?.map(|tip| (fetched, tip)));
        }
        published.extend(upstream_base.clone());
        Ok(Self {
            remote: remote.name,
            url,
            source,
            base,
            published,
            upstream_base,
            existing,
        })
    }
}

/// Returns the remote to push to. If the user chose none and may not push to the usual one, that is
/// their fork of it.
fn choose_remote(
    github: &GitHub,
    target: &PullRequestTarget,
    remotes: &[Remote],
) -> Result<(Remote, Repository)> {
    let about = github.repository(&target.repository)?;
    if target.is_guessed && about.is_read_only() {
        for remote in remotes.iter().filter(|it| it.name != target.remote) {
            // Another remote may be one that this token cannot read.
            if let Ok(fork) = github.repository(&remote.repository)
                && !fork.is_read_only()
                && fork
                    .parent()
                    .is_some_and(|it| it.eq_ignore_ascii_case(&target.repository))
            {
                return Ok((remote.clone(), fork));
            }
        }
    }
    let remote = Remote {
        name: target.remote.clone(),
        repository: target.repository.clone(),
    };
    Ok((remote, about))
}

/// Returns the published branch that the task grew from, unless the user chose a base. That is the
/// branch of the task that it is stacked on, or else the one that the user is on.
fn grown_from(
    project: &Project,
    target: &PullRequestTarget,
    task: &Task,
    is_published: impl Fn(&str) -> Result<bool>,
) -> Result<Option<String>> {
    if target.base.is_some() {
        return Ok(None);
    }
    let repo = &project.repo;
    let start = task.rounds().next().and_then(|first| first.base);
    let mut candidates = Vec::new();
    if let Some(after) = &task.after
        && let Some(other) = repo.task(&after.task)?
        && other.task.id == after.id
        && repo.branch_tip(&after.task)? == start
    {
        candidates.push(after.task.branch());
    }
    candidates.extend(target.current.clone());
    for branch in candidates {
        let tip = repo.resolve(&format!("refs/heads/{branch}"))?;
        if branch != task.name.branch() && repo.descends(tip, start)? && is_published(&branch)? {
            return Ok(Some(branch));
        }
    }
    Ok(None)
}

fn remotes_on_github(project: &Project) -> Result<Vec<Remote>> {
    let mut remotes = Vec::new();
    for name in project.repo.remotes()? {
        let repository = repository_of(project, &name)?;
        remotes.extend(repository.map(|repository| Remote { name, repository }));
    }
    Ok(remotes)
}

/// Returns the `owner/name` of a remote, or None if it is not on GitHub.
fn repository_of(project: &Project, remote: &str) -> Result<Option<String>> {
    let endpoint = project.environment.get("GITHUB_API_URL");
    let has_own_endpoint = endpoint.is_some_and(|url| !url.is_empty());
    let mut urls = project.repo.push_urls(remote)?;
    urls.extend(project.repo.written_url(remote)?);
    let find = |on_any_host| {
        urls.iter()
            .find_map(|url| github::repository_at(url, on_any_host))
    };
    // A URL on github.com is preferred, even if the user has set an endpoint.
    Ok(find(false).or_else(|| find(has_own_endpoint)))
}
