//! `ftl doctor`: tries each thing that a task needs.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ftl_core::domain::choice::{Backend, CustomAgent};
use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::Token;
use ftl_core::domain::task::Outcome;
use ftl_repo::{Repo, RepoError};
use ftl_sandbox::{Runner, backend, discard_outside, remove_folder};

use super::surroundings::Surroundings;
use crate::agents::{Agent, Profile, install};
use crate::config::home::Home;
use crate::flow::context::{Invocation, Project};
use crate::flow::exec::work::Work;
use crate::flow::storage::gc::TRIAL_PREFIX;
use crate::flow::task::{self, Request};
use crate::flow::workspace::launch::Programs;
use crate::flow::{Failure, Result};

const OLDEST_GIT: [u32; 2] = [2, 34];
const TRIAL_LIMIT: Duration = Duration::from_secs(60);
const MAX_TRIAL_OUTPUT: usize = 500;

/// One line of the report: what was tried, and the result.
pub struct Check {
    pub subject: String,
    /// Whether tasks depend on it. This is false for a back end that tasks will not use.
    pub is_needed: bool,
    /// What was found, or why the check failed.
    pub found: Result<String>,
}

/// Runs every check, and passes each result to `report` as soon as it is known.
pub fn examine(invocation: &Invocation, sandbox: Option<Backend>, report: &mut dyn FnMut(Check)) {
    let mut check = |subject: &str, is_needed, found: Result<String>| {
        let has_passed = found.is_ok();
        report(Check {
            subject: subject.into(),
            is_needed,
            found,
        });
        has_passed
    };
    let has_git = check("git", true, check_git());
    let has_home = check("home", true, check_home());
    let here = match Surroundings::here(invocation) {
        Ok(here) => here,
        Err(failure) => {
            check("settings", true, Err(failure));
            return;
        }
    };
    check("settings", true, check_settings(&here));

    let options = here.config().settings.sandbox_options(sandbox);
    // If no back end works, each one that the settings allow counts as needed.
    let needed: Vec<_> = match Runner::probe(&options) {
        Ok(runner) => vec![runner.kind()],
        Err(_) => {
            let allowed = backend::candidates(&options);
            allowed.iter().map(|backend| backend.name()).collect()
        }
    };
    let mut chosen_runner = None;
    for backend in backend::all() {
        let name = backend.name();
        let is_needed = needed.contains(&name);
        // A cluster or a virtual machine is tried only if the settings choose it.
        if !is_needed && !backend::automatic().iter().any(|one| one.name() == name) {
            continue;
        }
        let runner = Runner::probe(&here.config().settings.sandbox_options(Some(name)));
        let found = runner.map_err(Failure::from).and_then(|runner| {
            let mut found = runner.diagnose()?;
            if has_git && has_home {
                trial(&here, name, Work::script("rm old && echo new > new"))?.require_changes(2)?;
                found += "; a trial task ran";
            }
            if needed == [name] {
                found += "; tasks run here";
                chosen_runner = Some(runner);
            }
            Ok(found)
        });
        check(&name.to_string(), is_needed, found);
    }
    let agent = match here.agent() {
        Ok(agent) => agent,
        Err(failure) => {
            check("agent", true, Err(failure));
            return;
        }
    };
    if let Some(runner) = chosen_runner.filter(|_| has_git && has_home) {
        check("agent", true, find_agent(&here, &runner, agent.profile()));
    }
    if !agent.profile().key_variables.is_empty() {
        let found = |()| "found; not tried with its provider".into();
        check("key", true, here.find_key(&agent).map(found));
    }
}

/// Returns git's version. Fails if git is missing or too old.
fn check_git() -> Result<String> {
    let output = Command::new("git").arg("--version").output();
    let stdout = output.map_err(RepoError::NoGit)?.stdout;
    let text = String::from_utf8_lossy(&stdout);
    let version = text
        .split_whitespace()
        .nth(2)
        .unwrap_or("of no known version");
    let numbers = version
        .split('.')
        .map_while(|number| number.parse::<u32>().ok());
    if numbers.lt(OLDEST_GIT) {
        let [major, minor] = OLDEST_GIT;
        return Err(Failure::not_ready(format!("git {version} is too old"))
            .hint(format!("install git {major}.{minor} or newer, as https://git-scm.com/downloads explains for each system")));
    }
    Ok(version.into())
}

/// Returns the path of `$FTL_HOME`. Fails if FTL cannot write there.
fn check_home() -> Result<String> {
    let home = Home::locate()?;
    let made = create_private(home.path());
    let path = home.path().display();
    match made.and_then(|()| tempfile::tempfile_in(home.path())) {
        Ok(_) => Ok(path.to_string()),
        Err(error) => Err(
            Failure::not_ready(format!("cannot write in {path}: {error}"))
                .hint("check its permissions, or set FTL_HOME to another place"),
        ),
    }
}

fn check_settings(here: &Surroundings) -> Result<String> {
    if let Some(context) = here.context() {
        context.clone().require_trust()?;
    }
    let mut parts = vec!["valid".to_owned()];
    parts.extend(here.config().warnings.clone());
    Ok(parts.join("; "))
}

fn find_agent(here: &Surroundings, runner: &Runner, profile: &Profile) -> Result<String> {
    let title = &profile.title;
    let program = &profile.program;
    if program.contains('/') {
        return Ok(format!(
            "{title} is a path inside the sandbox, and was not tried"
        ));
    }
    // A custom agent is only looked up, since it may not understand `--version`.
    let settings = &here.config().settings;
    let is_custom = settings.agents.contains_key(&settings.agent);
    if !runner.capabilities().uses_image {
        Programs::for_agent(runner, profile)?;
        if !is_custom {
            start_hosts_agent(here, runner, profile)?;
        }
        return Ok(format!("{title} is installed"));
    }
    let word = shlex::try_quote(program).unwrap_or_default();
    let script = if is_custom {
        format!("command -v {word} || ! echo not found")
    } else {
        format!("{word} --version")
    };
    let tried = trial(here, runner.kind(), Work::script(&script))?;
    if tried.has_succeeded {
        return Ok(format!("{title} is in the image: {}", tried.output));
    }
    Err(Failure::not_ready(format!(
        "{title} does not run in the image: {}",
        tried.output
    ))
    .hint(format!(
        "put `{program}` on the image's PATH, or run `ftl setup --sandbox {} --target agents` for Claude Code, Codex and Aider",
        runner.kind()
    )))
}

/// Fails unless the agent on the host's PATH can tell its version inside a sandbox.
fn start_hosts_agent(here: &Surroundings, runner: &Runner, profile: &Profile) -> Result<()> {
    let definition = CustomAgent {
        command: vec![profile.program.clone(), "--version".into()],
        ..CustomAgent::default()
    };
    let work = Work::Agent {
        agent: Agent::custom(&profile.program, &definition),
        prompt: "version".into(),
        model: None,
        terminal: None,
    };
    let tried = trial(here, runner.kind(), work)?;
    if tried.has_succeeded {
        return Ok(());
    }
    let hint = install::wrapper_problem(&profile.program);
    Err(
        Failure::not_ready(format!("{} does not start in a sandbox", profile.title))
            .details(tried.output.lines())
            .hint(hint.unwrap_or(
                "install it again, or list the folders that it needs in `mounts`".into(),
            )),
    )
}

/// The result of a trial task.
struct TrialResult {
    has_succeeded: bool,
    changes: usize,
    output: String,
}

impl TrialResult {
    fn require_changes(self, count: usize) -> Result<()> {
        if self.has_succeeded && self.changes == count {
            return Ok(());
        }
        let changes = self.changes;
        let output = self.output;
        Err(Failure::not_ready(format!("a trial task brought back {changes} of its {count} changes"))
            .details(output.lines())
            .hint("the sandbox needs `sh` and `rm`; if it has them, try \"workspace\": \"copy\" in the settings"))
    }
}

/// Collects the start of a trial task's output.
#[derive(Default)]
struct OutputCollector(Mutex<Vec<u8>>);

impl Reporter for OutputCollector {
    fn report(&self, event: Event) {
        if let (Event::Stdout(data) | Event::Stderr(data), Ok(mut output)) = (event, self.0.lock())
        {
            output.extend(data);
            output.truncate(MAX_TRIAL_OUTPUT);
        }
    }
}

/// Runs a real task in a temporary project, with the user's sandbox settings and nothing else of
/// theirs. The project is inside `$FTL_HOME`, since not every disk can hold an overlay.
fn trial(here: &Surroundings, backend: Backend, work: Work) -> Result<TrialResult> {
    let folder = here
        .home
        .path()
        .join(format!("{TRIAL_PREFIX}{}", Token::random()?.as_str()));
    let home = Home::at(&folder.join("home"))?;
    let collector = Arc::new(OutputCollector::default());
    let attempt = || {
        let files = [("old", "to be deleted\n"), (".ftlconfig", "{}\n")];
        let repo = Repo::create(&folder.join("project"), &files)?;
        // A trial uses no remote service, so it needs nothing of the command's own invocation.
        let project = Project::new(repo, &home, BTreeMap::new(), &Invocation::default());
        let mut context = project.load_context()?;
        let trial_settings = &mut context.config.settings;
        let user_settings = here.config().settings.clone();
        trial_settings.image = user_settings.image;
        trial_settings.docker_runtime = user_settings.docker_runtime;
        trial_settings.kubernetes = user_settings.kubernetes;
        trial_settings.kubernetes.warm = 0;
        trial_settings.kubernetes.queue_seconds = 0;
        trial_settings.vm = user_settings.vm;
        trial_settings.limits = user_settings.limits;
        trial_settings.workspace = user_settings.workspace;
        if work.agent().is_some() {
            trial_settings.mounts = user_settings.mounts;
        }
        let request = Request {
            sandbox: Some(backend),
            timeout: Some(TRIAL_LIMIT),
            ..Request::new(work)
        };
        task::run(&context, request, collector.clone())
    };
    let ran = attempt();
    let removed = discard_outside(home.path()).and(remove_folder(&folder).map_err(Into::into));
    let task = ran?.task;
    removed?;
    let output = collector
        .0
        .lock()
        .map(|o| String::from_utf8_lossy(&o).trim().to_owned());
    Ok(TrialResult {
        has_succeeded: task.outcome == Some(Outcome::Ok),
        changes: task.changes.len(),
        output: output.unwrap_or_default(),
    })
}
