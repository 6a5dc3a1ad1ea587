use std::sync::Arc;

use ftl_core::domain::task::{Task, TaskJson};
use ftl_core::domain::test_run::TestResult;
use ftl_repo::tasks::Stored;

use crate::cli::access::trust::trusted_context;
use crate::flow::Result;
use crate::flow::advice::testing;
use crate::flow::context::{Context, Invocation};
use crate::flow::failure::Exit;
use crate::flow::patch::adopt::{self, TaskPurpose};
use crate::flow::patch::fetched::{self, TaskOrBranch, TaskOrBranchName};
use crate::flow::records::tasks;
use crate::ui::progress::Progress;
use crate::ui::{self, To};

/// Run the tests on a task's patch again
#[derive(clap::Args)]
pub struct Arguments {
    /// A task's name, or an ftl/ branch that you fetched
    name: TaskOrBranchName,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
    /// Have the tester model write new tests first
    #[arg(long)]
    regenerate: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<Exit> {
    let context = trusted_context(invocation)?;
    let found = if arguments.name.names_a_branch(&context)? {
        fetched::find(&context, &arguments.name)?
    } else {
        TaskOrBranch::Task(tasks::find(&context, &arguments.name.name)?.into())
    };
    let (task, have_passed) = match found {
        TaskOrBranch::Task(mut stored) => {
            if arguments.regenerate {
                testing::forget_generated(&mut stored.task)?;
            }
            let have_passed = retest(&context, &mut stored)?;
            (stored.task, have_passed)
        }
        TaskOrBranch::Branch(branch) => {
            let mut task = adopt::task_of(&context, &branch, TaskPurpose::Sandbox)?;
            task.sandbox = context.sandbox_variable()?.unwrap_or(task.sandbox);
            let progress = Arc::new(Progress::new(false, To::Stderr));
            let tested = testing::run_again(&context, &mut task, progress.clone());
            progress.close();
            tested?;
            let have_passed = report(&task);
            (task, have_passed)
        }
    };
    if arguments.json {
        ui::json(&TaskJson::of(&task))?;
    }
    Ok(if have_passed {
        Exit::Done
    } else {
        Exit::Refused
    })
}

/// Runs the tests, and shows each result with the end of its output. Returns whether all passed.
pub fn retest(context: &Context, stored: &mut Stored) -> Result<bool> {
    let progress = Arc::new(Progress::new(false, To::Stderr));
    let tested = testing::retest(context, stored, progress.clone());
    progress.close();
    tested?;
    Ok(report(&stored.task))
}

/// Prints each test run, and returns whether all passed.
fn report(task: &Task) -> bool {
    let runs = &task.tests;
    for run in runs {
        run.output.lines().for_each(ui::detail);
        ui::say(run);
        run.failures.iter().for_each(ui::detail);
    }
    runs.iter().all(|run| run.result == TestResult::Passed)
}
