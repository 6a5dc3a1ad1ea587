//! `ftl init`: proposes settings for a project, and saves the ones that the user accepts.

mod commands;
mod hosts;
pub mod services;
mod toolchains;
pub mod trial;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use ftl_core::domain::proposal::Proposal;
use ftl_repo::{Repo, RepoError};
use ftl_sandbox::Runner;

use self::commands::ProjectFolder;
use crate::config::{self, PROJECT_FILE};
use crate::flow::context::agents::{agent_key, choose_agent};
use crate::flow::context::{Context, Project};
use crate::flow::workspace::launch::Programs;
use crate::flow::{Failure, Result, access};

/// Whether `git init` would help here. It would not in a repository that git refuses to use, and in
/// the user's home it would make all of their files one project.
pub fn lacks_repository() -> bool {
    let Ok(here) = std::env::current_dir() else {
        return false;
    };
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let has_git = |folder: &Path| {
        let is_bare = folder.join("objects").is_dir() && folder.join("HEAD").is_file();
        is_bare || folder.join(".git").exists()
    };
    matches!(Repo::discover(None), Err(RepoError::NotARepository(_)))
        && !home.is_some_and(|home| home.starts_with(&here))
        && !here.ancestors().any(has_git)
}

pub fn create_repository() -> Result<()> {
    Ok(Repo::init_here()?)
}

/// Returns the folder that `setup` and `test` run in.
fn top<'a>(context: &'a Context) -> ProjectFolder<'a> {
    let folder = context
        .config
        .project_file
        .as_deref()
        .and_then(Path::parent);
    ProjectFolder(folder.unwrap_or(context.repo.root()))
}

/// Returns a proposal for each useful setting that the project does not have yet.
pub fn proposals(context: &Context) -> Result<Vec<Proposal>> {
    let settings = &context.config.settings;
    let top = top(context);
    let recipe = commands::recipe(&top);
    let shared = top.json(PROJECT_FILE).unwrap_or_default();
    let personal_settings = context.home.state()?.settings;

    let mut proposals = Vec::new();
    let mut commands = Vec::new();
    for (key, set, found, when) in [
        (
            "setup",
            settings.setup(),
            recipe.setup,
            "once, in a sandbox, to install dependencies",
        ),
        (
            "test",
            settings.test(),
            recipe.test,
            "on each task's patch, in a sandbox",
        ),
    ] {
        // A command that is set to an empty string means that the user wants none.
        let is_decided =
            set.is_some() || shared.get(key).is_some() || personal_settings.contains_key(key);
        let found = found.filter(|_| !is_decided);
        commands.extend(set.map(String::from).or(found.clone()));
        proposals.extend(found.map(|command| Proposal {
            question: format!("Run `{command}` {when}?"),
            settings: json!({ key: command }),
            is_personal: false,
            needs_answer: false,
        }));
    }
    proposals.extend(toolchains::proposals(
        context,
        settings,
        context.sandbox_variable()?.unwrap_or(settings.sandbox),
        &top,
        &commands.join(" "),
    ));
    proposals.extend(access::proposals::proposals(context)?);
    Ok(proposals)
}

/// What `ftl init` did to the project's `.ftlconfig`.
pub enum ProjectFileChange {
    Created(PathBuf),
    Extended(PathBuf),
    Unchanged,
}

/// Saves the proposals that the user accepted. A committed `.ftlconfig` belongs to the team and is
/// not changed: everything then goes into the user's own settings for the project.
pub fn adopt(context: &Context, agreed: Vec<Proposal>) -> Result<ProjectFileChange> {
    let file = context.config.project_file.as_deref();
    let is_team_file = file.map_or(Ok(false), |file| is_committed(context, file))?;
    let mut shared = Map::new();
    let mut personal = Map::new();
    for proposal in agreed {
        let layer = if proposal.is_personal || is_team_file {
            &mut personal
        } else {
            &mut shared
        };
        if let Value::Object(settings) = proposal.settings {
            config::merge(layer, settings);
        }
    }
    if !personal.is_empty() {
        context
            .home
            .update(|state| config::merge(&mut state.settings, personal))?;
    }
    let Some(file) = file else {
        let agent = context.config.settings.agent.as_str();
        let mut keys = Map::from_iter([("agent".into(), agent.into())]);
        keys.extend(shared);
        let path = context.repo.root().join(PROJECT_FILE);
        config::edit::create_project_file(&context.home, &path, keys)?;
        return Ok(ProjectFileChange::Created(path));
    };
    if shared.is_empty() {
        return Ok(ProjectFileChange::Unchanged);
    }
    let before = file
        .parent()
        .and_then(|folder| ProjectFolder(folder).json(PROJECT_FILE));
    let mut keys = before
        .and_then(|keys| keys.as_object().cloned())
        .unwrap_or_default();
    let changed: Vec<_> = shared.keys().cloned().collect();
    config::merge(&mut keys, shared);
    for key in changed {
        config::edit::set_in_project_file(&context.home, file, &[&key], keys[&key].clone())?;
    }
    Ok(ProjectFileChange::Extended(file.into()))
}

fn is_committed(project: &Project, file: &Path) -> Result<bool> {
    let repo = &project.repo;
    let Some(path) = repo.relative(file) else {
        return Ok(true);
    };
    Ok(repo.view(repo.tree_of(repo.head())?).get(&path)?.is_some())
}

/// Returns the problems that would stop `ftl code` in this project.
pub fn obstacles(project: &Project) -> Result<Vec<Failure>> {
    let context = &project.load_context()?;
    let agent = match choose_agent(context, None, None) {
        Ok(agent) => agent,
        Err(failure) => return Ok(vec![failure]),
    };
    let backend = context.sandbox_variable()?;
    let options = context.config.settings.sandbox_options(backend);
    let runner = Runner::probe(&options).map_err(Failure::from);
    let sandbox =
        runner.and_then(|runner| Programs::for_agent(&runner, agent.profile())?.check(context));
    let key = agent_key(agent).ok();
    let vault = context.vault(&context.repo.survey()?, key.as_ref());
    Ok(sandbox.err().into_iter().chain(vault.err()).collect())
}
