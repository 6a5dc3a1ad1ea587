use ftl_core::domain::choice::Backend;

use crate::flow::admin::doctor::{self, Check};
use crate::flow::context::Invocation;
use crate::flow::failure::Exit;
use crate::ui::{self, To, escape};

const SUBJECT_WIDTH: usize = 10;

/// Check everything that a task needs, and say how to fix it
#[derive(clap::Args)]
pub struct Arguments {
    /// The kind of sandbox that has to work
    #[arg(long, env = "FTL_SANDBOX", ignore_case = true)]
    sandbox: Option<Backend>,
}

pub fn run(invocation: &Invocation, Arguments { sandbox }: Arguments) -> Exit {
    let mut failed = Vec::new();
    doctor::examine(invocation, sandbox, &mut |check| {
        if check.is_needed && check.found.is_err() {
            failed.push(check.subject.clone());
        }
        To::Stdout.write(render(check));
    });
    if failed.is_empty() {
        ui::say("Ready.");
        return Exit::Done;
    }
    ui::error(format!("not ready: see {} above", failed.join(", ")));
    Exit::NotReady
}

/// Renders one check as a line, followed by its details and fixes if it failed.
fn render(check: Check) -> String {
    let Check {
        subject,
        is_needed,
        found,
    } = check;
    let paint = |mark| To::Stdout.paint(mark);
    let (mark, text) = match found {
        Ok(found) => (paint("✓").green(), found),
        Err(failure) if !is_needed => {
            (paint("-").dim(), format!("not needed; {}", failure.message))
        }
        Err(failure) => {
            let fixes = failure.hints.iter().map(|hint| format!("fix: {hint}"));
            let all = [failure.message]
                .into_iter()
                .chain(failure.details)
                .chain(fixes);
            (paint("✗").red(), all.collect::<Vec<_>>().join("\n"))
        }
    };
    let indent = format!("\n{}", " ".repeat(SUBJECT_WIDTH + 3));
    let text = escape::lines(&text).replace('\n', &indent);
    format!("{mark} {subject:<SUBJECT_WIDTH$} {text}\n")
}
