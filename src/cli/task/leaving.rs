//! What FTL prints as it goes into the background.

use ftl_core::domain::task::{Activity, Task, TaskJson};

use crate::flow::context::Invocation;
use crate::flow::detach::Permit;
use crate::ui;

/// The form in which the tasks are printed on stdout.
#[derive(Clone, Copy)]
pub enum Printed {
    Names,
    Json,
    JsonArray,
}

/// Lets FTL go into the background until the result is dropped. Before it does, it calls
/// `close_progress`, and says where the tasks can be found.
pub fn permit(
    invocation: &Invocation,
    printed: Printed,
    close_progress: impl FnOnce() + Send + 'static,
) -> Option<Permit> {
    Some(invocation.detacher.as_ref()?.permit(move |tasks| {
        close_progress();
        explain(tasks);
        let written = match printed {
            Printed::Names => ui::output(String::from_iter(
                tasks.iter().map(|task| format!("{}\n", task.name)),
            )),
            Printed::Json => tasks
                .iter()
                .try_for_each(|task| ui::json(&TaskJson::of(task))),
            Printed::JsonArray => ui::json(&TaskJson::of_each(tasks)),
        };
        written.unwrap_or_else(ui::warn);
    }))
}

fn explain(tasks: &[Task]) {
    let [task] = tasks else {
        ui::say(format!("{} tasks go on in the background.", tasks.len()));
        return ui::hint("`ftl watch` shows them, and `ftl wait NAME...` waits for them");
    };
    let name = &task.name;
    let is_queued = task
        .live
        .is_some_and(|live| live.activity == Activity::Queued);
    let doing = if is_queued { "is queued" } else { "goes on" };
    ui::say(format!("{name} {doing} in the background."));
    ui::hint(format!(
        "`ftl attach {name}` joins it, and `ftl stop {name}` ends it"
    ));
}
