//! Tries out each thing that a task needs.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::Token;
use ftl_core::domain::task::Outcome;
use ftl_repo::{Repo, RepoError};
use ftl_sandbox::{Runner, backend, discard_outside, remove_folder};

use super::surroundings::Surroundings;
use crate::agents::Profile;
use crate::config::home::Home;
use crate::flow::context::{Invocation, Project};
use crate::flow::exec::work::Work;
use crate::flow::storage::gc::TRIAL;
use crate::flow::task::{self, Request};
use crate::flow::workspace::launch::Programs;
use crate::flow::{Failure, Result};

const OLDEST_GIT: [u32; 2] = [2, 38];
const TRIAL_LIMIT: Duration = Duration::from_secs(60);
const MAX_TRIAL_OUTPUT: usize = 500;

/// One line of the report: something that was tried, and what came of it.
pub struct Check {
    pub subject: String,
    /// Not so for a back end that tasks will not use.
    pub is_needed: bool,
    pub found: Result<String>,
}

pub fn examine(invocation: &Invocation, sandbox: Option<Backend>, report: &mut dyn FnMut(Check)) {
    let mut check = |subject: &str, is_needed, found: Result<String>| {
        let holds = found.is_ok();
        report(Check {
            subject: subject.into(),
            is_needed,
            found,
        });
        holds
    };
    let has_git = check("git", true, git());
    let has_home = check("home", true, home());
    let here = match Surroundings::here(invocation) {
        Ok(here) => here,
        Err(failure) => {
            check("settings", true, Err(failure));
            return;
        }
    };
    check("settings", true, settings(&here));

    let options = here.config().settings.sandbox_options(sandbox);
    // If none works, any that the settings allow would do.
    let needed: Vec<_> = match Runner::probe(&options) {
        Ok(runner) => vec![runner.kind()],
        Err(_) => {
            let allowed = backend::candidates(&options);
            allowed.iter().map(|backend| backend.name()).collect()
        }
    };
    let mut used = None;
    for backend in backend::all() {
        let name = backend.name();
        let is_needed = needed.contains(&name);
        if !is_needed && !backend.suits_this_system() {
            continue;
        }
        let runner = Runner::probe(&here.config().settings.sandbox_options(Some(name)));
        let found = runner.map_err(Failure::from).and_then(|runner| {
            let mut found = runner.diagnose()?;
            if has_git && has_home {
                trial(&here, name, "rm old && echo new > new")?.require_changes(2)?;
                found += "; a trial task ran";
            }
            if needed == [name] {
                found += "; tasks run here";
                used = Some(runner);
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
    if let Some(runner) = used.filter(|_| has_git && has_home) {
        check("agent", true, find_agent(&here, &runner, agent.profile()));
    }
    if !agent.profile().key_variables.is_empty() {
        let found = |()| "found; not tried with its provider".into();
        check("key", true, here.find_key(&agent).map(found));
    }
}

fn git() -> Result<String> {
    let asked = Command::new("git").arg("--version").output();
    let said = asked.map_err(RepoError::NoGit)?.stdout;
    let said = String::from_utf8_lossy(&said);
    let version = said
        .split_whitespace()
        .nth(2)
        .unwrap_or("of no known version");
    let numbers = version
        .split('.')
        .map_while(|number| number.parse::<u32>().ok());
    if numbers.lt(OLDEST_GIT) {
        let [major, minor] = OLDEST_GIT;
        return Err(Failure::not_ready(format!("git {version} is too old"))
            .hint(format!("install git {major}.{minor} or newer")));
    }
    Ok(version.into())
}

fn home() -> Result<String> {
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

fn settings(here: &Surroundings) -> Result<String> {
    if let Some(context) = here.context() {
        context.clone().require_trust()?;
    }
    let valid = ["valid".into()].into_iter();
    Ok(valid
        .chain(here.config().warnings.clone())
        .collect::<Vec<_>>()
        .join("; "))
}

fn find_agent(here: &Surroundings, runner: &Runner, profile: &Profile) -> Result<String> {
    let title = &profile.title;
    let program = &profile.program;
    if program.contains('/') {
        return Ok(format!(
            "{title} is a path inside the sandbox, and was not tried"
        ));
    }
    if !runner.capabilities().uses_image {
        return Programs::for_agent(runner, profile).map(|_| format!("{title} is installed"));
    }
    // Nobody knows what a program of the user's would make of `--version`.
    let settings = &here.config().settings;
    let word = shlex::try_quote(program).unwrap_or_default();
    let script = if settings.agents.contains_key(&settings.agent) {
        format!("command -v {word} || ! echo not found")
    } else {
        format!("{word} --version")
    };
    let tried = trial(here, runner.kind(), &script)?;
    if tried.has_succeeded {
        return Ok(format!("{title} is in the image: {}", tried.output));
    }
    Err(Failure::not_ready(format!(
        "{title} does not run in the image: {}",
        tried.output
    ))
    .hint(format!(
        "put `{program}` on the image's PATH, or run `ftl setup --target agents` for Claude Code, Codex and Aider"
    )))
}

struct Tried {
    has_succeeded: bool,
    changes: usize,
    output: String,
}

impl Tried {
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

#[derive(Default)]
struct Listener(Mutex<Vec<u8>>);

impl Reporter for Listener {
    fn report(&self, event: Event) {
        if let (Event::Stdout(data) | Event::Stderr(data), Ok(mut output)) = (event, self.0.lock())
        {
            output.extend(data);
            output.truncate(MAX_TRIAL_OUTPUT);
        }
    }
}

/// Runs a real task in a throw-away project, with the user's sandbox settings and nothing else of
/// theirs. It is inside `$FTL_HOME`, since not every disk can hold an overlay.
fn trial(here: &Surroundings, backend: Backend, script: &str) -> Result<Tried> {
    let folder = here
        .home
        .path()
        .join(format!("{TRIAL}{}", Token::random()?.as_str()));
    let home = Home::at(&folder.join("home"))?;
    let listener = Arc::new(Listener::default());
    let attempt = || {
        let files = [("old", "to be deleted\n"), (".ftlconfig", "{}\n")];
        let repo = Repo::create(&folder.join("project"), &files)?;
        // Nothing here reaches a service, so there is nothing to share or to flush.
        let project = Project::new(repo, &home, BTreeMap::new(), &Invocation::default());
        let mut context = project.load_context()?;
        let own = &mut context.config.settings;
        let users = here.config().settings.clone();
        own.image = users.image;
        own.docker_runtime = users.docker_runtime;
        own.limits = users.limits;
        own.workspace = users.workspace;
        let request = Request {
            sandbox: Some(backend),
            timeout: Some(TRIAL_LIMIT),
            ..Request::new(Work::script(script))
        };
        task::run(&context, request, listener.clone())
    };
    let ran = attempt();
    let removed = discard_outside(home.path()).and(remove_folder(&folder).map_err(Into::into));
    let task = ran?.task;
    removed?;
    let output = listener
        .0
        .lock()
        .map(|o| String::from_utf8_lossy(&o).trim().to_owned());
    Ok(Tried {
        has_succeeded: task.outcome == Some(Outcome::Ok),
        changes: task.changes.len(),
        output: output.unwrap_or_default(),
    })
}
