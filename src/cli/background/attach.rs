use std::io::{self, IsTerminal};
use std::sync::{Arc, OnceLock};

use ftl_core::domain::event::Reporter;
use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::State;

use crate::cli::access::trust::load_trusted;
use crate::cli::task::start::{self, ReviewFlags};
use crate::flow::background::visit::{self, Parting};
use crate::flow::context::{Invocation, Project};
use crate::flow::failure::Exit;
use crate::flow::records::{last_failure, tasks};
use crate::flow::{Result, background};
use crate::ui::progress::Progress;
use crate::ui::terminal::TerminalPassthrough;
use crate::ui::{self, To, prompt};

/// Join a running task's terminal or progress
///
/// Ctrl-\ leaves the task running. In a terminal, the review follows once the task has ended.
#[derive(clap::Args)]
pub struct Arguments {
    /// The task to join
    name: TaskName,
    /// Skip the review when the task ends
    #[arg(long)]
    no_review: bool,
}

pub fn run(invocation: &Invocation, Arguments { name, no_review }: Arguments) -> Result<Exit> {
    let project = Project::here(invocation)?;
    let task = tasks::find(&project, &name)?.task;
    let name = &task.name;
    let has_terminal = prompt::has_terminal() && io::stdout().is_terminal();
    let terminal = has_terminal.then(|| Arc::new(TerminalPassthrough::default()));
    match background::turns_of(&project, &task).first() {
        None => ui::say(format!("{name} is not running.")),
        Some(_) if has_terminal => ui::hint(format!("Ctrl-\\ leaves {name} running")),
        Some(_) => ui::hint(format!(
            "`ftl transcript {name} -f` also shows what tools and terminals print"
        )),
    }

    let mut followed = Vec::new();
    while let Some(place) = background::turns_of(&project, &task)
        .into_iter()
        .find(|place| !followed.contains(place))
    {
        let progress = OnceLock::new();
        let show_progress = |reports_steps| -> Arc<dyn Reporter> {
            let view = progress.get_or_init(|| Arc::new(Progress::new(reports_steps, To::Stdout)));
            match terminal.clone() {
                Some(terminal) => terminal.wrap_reporter(view.clone()),
                None => view.clone(),
            }
        };
        let screen = terminal.clone().map(|terminal| terminal as _);
        let parting = visit::attach(&project, name, &place, screen, show_progress);
        progress
            .get()
            .into_iter()
            .for_each(|progress| progress.close());
        let exit = match parting? {
            Parting::TurnEnded => {
                followed.push(place);
                continue;
            }
            Parting::Left => Exit::Done,
            Parting::Interrupted => Exit::Interrupted,
        };
        ui::say(format!("{name} goes on."));
        ui::hint(format!(
            "`ftl attach {name}` joins it again, and `ftl stop {name}` ends it"
        ));
        return Ok(exit);
    }

    let (stored, _) = background::wait(&project, name, None)?;
    let has_failed = last_failure::load(&project, &task).is_some();
    if no_review || has_failed || !has_terminal || stored.task.state != State::Pending {
        return Ok(super::wait::report(&project, &stored.task));
    }
    start::conclude(
        &load_trusted(&project)?,
        stored,
        &ReviewFlags::default(),
        terminal,
    )
}
