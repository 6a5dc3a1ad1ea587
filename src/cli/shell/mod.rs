//! The interactive shell: one task at a time, in a sandbox that stays up between its turns.

mod command;
mod mistakes;

use std::path::PathBuf;

use signal_hook::consts::SIGINT;

use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::State;
use ftl_repo::tasks::Stored;

use self::command::Command;
use super::access::trust::load_trusted;
use super::patch::{reject, review};
use super::task::{diff, snapshots, start, test};
use crate::flow::admin::history;
use crate::flow::context::{Invocation, Project};
use crate::flow::failure::Exit;
use crate::flow::interrupt::DeferSignalsGuard;
use crate::flow::records::tasks;
use crate::flow::task::Conversation;
use crate::flow::{Failure, Result};
use crate::ui::editor::Editor;
use crate::ui::signal::SignalFlag;
use crate::ui::summary::{self, Length};
use crate::ui::{self, To, prompt};

#[derive(Default)]
struct Shell {
    active: Option<TaskName>,
    conversation: Conversation,
}

/// What the shell needs only when a person is at a terminal, and not when it reads a script.
struct Interactive {
    editor: Editor,
    history: PathBuf,
    /// Makes Ctrl-C end the current command instead of the shell.
    _deferred: DeferSignalsGuard,
}

pub fn run(invocation: &Invocation) -> Result<Exit> {
    let project = Project::here(invocation)?;
    let mut interactive = prompt::has_terminal()
        .then(|| Interactive::start(&project))
        .transpose()?;
    let mut shell = Shell::default();
    let exit = shell.read_and_execute(invocation, interactive.as_mut());
    shell.conversation.close();
    if let Some(Stored { task, .. }) = shell.refresh_active(&project).ok().flatten()
        && task.state == State::Pending
    {
        ui::say(format!("{} stays pending.", task.name));
        ui::hint(format!("come back to it with `ftl review {}`", task.name));
    }
    exit
}

impl Shell {
    /// Executes lines until the input ends or says to exit. For a script, it returns the exit code
    /// of the first line that failed.
    fn read_and_execute(
        &mut self,
        invocation: &Invocation,
        mut interactive: Option<&mut Interactive>,
    ) -> Result<Exit> {
        let termination = SignalFlag::termination().doing("handle signals")?;
        let mut exit = Exit::Done;
        loop {
            let prompt = if self.active.is_some() {
                "ftl[active]>"
            } else {
                "ftl>"
            };
            let line = match &mut interactive {
                Some(interactive) => interactive
                    .editor
                    .read(&format!("{prompt} "))
                    .doing("read a command"),
                None => prompt::line(prompt),
            };
            // A closed terminal also makes the reading fail.
            if termination.was_received() {
                return Ok(Exit::Interrupted);
            }
            let line = line?;
            let command = line.as_deref().map_or(Command::Exit, Command::parse);
            match command {
                Command::Exit => return Ok(exit),
                Command::Nothing => continue,
                _ => {}
            }
            let interrupt = SignalFlag::new(SIGINT).doing("handle signals")?;
            // Find the project again for each line, because HEAD and the settings may have changed.
            let project = Project::here(invocation)?;
            if let (Some(interactive), Some(line)) = (&mut interactive, &line) {
                interactive
                    .remember(&project, line)
                    .unwrap_or_else(|failure| {
                        ui::warn(format!(
                            "that line is not in the history: {}",
                            failure.message
                        ));
                    });
            }
            let result = self.execute(&project, command);
            let task = self.refresh_active(&project);
            let result = result.and_then(|code| task.map(|_| code));
            let code = result.unwrap_or_else(|failure| {
                super::show_error(&failure);
                failure.exit
            });
            if interactive.is_none() && exit == Exit::Done {
                exit = code;
            }
            // Ctrl-C ends a script, because its next lines could approve unfinished work.
            if termination.was_received() || (interactive.is_none() && interrupt.was_received()) {
                return Ok(Exit::Interrupted);
            }
        }
    }

    /// Reads the active task again. A task that has been approved or rejected, here or elsewhere,
    /// stops being active.
    fn refresh_active(&mut self, project: &Project) -> Result<Option<Stored>> {
        let active = self.active.take();
        let found = active.map(|name| find_exactly(project, &name)).transpose();
        let is_open = |stored: &Stored| {
            matches!(
                stored.task.state,
                State::Running | State::Pending | State::Empty
            )
        };
        let open = found.map(|stored| stored.filter(is_open));
        match &open {
            Ok(Some(stored)) => self.active = Some(stored.task.name.clone()),
            _ => self.conversation = Conversation::default(),
        }
        open
    }

    fn execute(&mut self, project: &Project, command: Command) -> Result<Exit> {
        let was_active = self.active.clone();
        let stored = self.refresh_active(project)?;
        match (command, stored) {
            (Command::Nothing | Command::Exit, _) => {}
            (Command::Help, _) => ui::output(command::HELP)?,
            (Command::ReviewAnswer, _) => ui::say("No review is open. `merge` opens one."),
            (Command::Mistake(meant), _) => return Err(meant.failure()),
            (Command::List { all }, _) => snapshots::list(&project.invocation, all, false)?,
            (Command::Restore(Some(id)), _) => snapshots::restore(&project.invocation, id, false)?,
            (Command::Restore(None), _) => {
                return Err(Failure::usage("`restore` needs an ID").hint("`list` shows them"));
            }
            (Command::Text(_), None) if let Some(name) = was_active => {
                return Err(Failure::refused(format!(
                    "`{name}` was approved or rejected outside this shell"
                ))
                .hint("enter the text again to start a new task with it"));
            }
            (Command::Text(text), _) => return self.send_to_agent(project, text),
            (_, None) => ui::say("No task is active. Describe one to start it."),
            (Command::Reject, Some(stored)) => {
                self.conversation.close();
                reject::reject(project, &stored.task.name)?;
            }
            (_, Some(stored)) if stored.task.state == State::Empty => {
                ui::say("The task has changed nothing yet. Follow it up, or `reject` it.")
            }
            (Command::Diff, Some(stored)) => {
                diff::show(project, &stored.task, prompt::has_terminal())?
            }
            (Command::Test, Some(mut stored)) => {
                test::retest(&load_trusted(project)?, &mut stored)?;
            }
            (Command::Merge, Some(mut stored)) => {
                let context = load_trusted(project)?;
                review::review_in(&context, &mut stored, &mut self.conversation)?;
            }
        }
        Ok(Exit::Done)
    }

    fn send_to_agent(&mut self, project: &Project, text: &str) -> Result<Exit> {
        let context = load_trusted(project)?;
        let active = self.active.as_ref();
        let result = start::send_to_agent(&context, &mut self.conversation, active, text);
        let is_new = active.is_none();
        if is_new {
            self.active = self.conversation.task().cloned();
        }
        let task = result?.task;
        let summary = summary::render(&task, Length::Short, To::Stderr);
        To::Stderr.write(format!("\n{summary}"));
        if is_new {
            ui::hint("say more to follow up, or use `diff`, `test`, `merge` or `reject`");
        }
        Ok(start::exit_of(&task))
    }
}

/// Finds the task of that very name. Once it has been removed, its name may be the start of another
/// task's, which must not become active in its place.
fn find_exactly(project: &Project, name: &TaskName) -> Result<Stored> {
    if project.repo.task(name)?.is_none() {
        return Err(Failure::refused(format!(
            "`{name}` was removed outside this shell"
        )));
    }
    tasks::find(project, name)
}

impl Interactive {
    fn start(project: &Project) -> Result<Self> {
        let invocation = project.invocation.clone();
        let mut editor = Editor::new(move |start| command::completions(&invocation, start))
            .doing("use the terminal")?;
        let history = history::file(project)?;
        if let Err(error) = editor.load_history(&history) {
            ui::warn(format!("{} could not be read: {error}", history.display()));
        }
        ui::say("Describe a task for the agent. `help` lists the commands.");
        Ok(Self {
            editor,
            history,
            _deferred: DeferSignalsGuard::new(),
        })
    }

    /// Adds a line to the history, unless it holds a secret.
    fn remember(&mut self, project: &Project, line: &str) -> Result<()> {
        let is_free_text = matches!(
            Command::parse(line),
            Command::Text(_) | Command::Mistake(_) | Command::Restore(_)
        );
        if is_free_text && history::holds_secret(project, line)? {
            return Err(Failure::refused("it holds a secret"));
        }
        Ok(self
            .editor
            .append_to_history(line, &self.history)
            .at(&self.history)?)
    }
}
