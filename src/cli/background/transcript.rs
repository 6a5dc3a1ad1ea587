use std::io::{self, IsTerminal};

use ftl_core::domain::id::TaskName;
use ftl_core::domain::io_error::IoContext;

use crate::flow::Result;
use crate::flow::background::transcript;
use crate::flow::context::{Invocation, Project};
use crate::flow::interrupt::DeferSignalsGuard;
use crate::flow::records::tasks;
use crate::flow::supervisor::transcript::{Entry, Kind};
use crate::ui::{self, To, escape, pager};

/// Show all that a task's agent said and ran
///
/// Secrets are masked, and control characters are escaped.
#[derive(clap::Args)]
pub struct Arguments {
    /// The task, running or not
    name: TaskName,
    /// Keep printing until the task ends
    #[arg(short, long)]
    follow: bool,
    /// Print a line of JSON for each entry
    #[arg(long)]
    json: bool,
}

pub fn run(invocation: &Invocation, Arguments { name, follow, json }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    let task = tasks::find(&project, &name)?.task;
    let is_paged = !follow && !json && io::stdout().is_terminal();
    let mut page = String::new();
    transcript::read(&project, &task, follow, |entry| {
        let text = if json {
            escape::json(&serde_json::to_string(&entry)?) + "\n"
        } else {
            render(&entry)
        };
        if is_paged {
            page += &text;
            return Ok(());
        }
        Ok(ui::output(text)?)
    })?;
    if is_paged {
        let pager = project.repo.pager()?;
        // The pager handles Ctrl-C itself.
        let _deferred = DeferSignalsGuard::new();
        pager::show(&pager, pager::LIKE_GIT, &page, To::Stdout).doing("show the transcript")?;
    }
    Ok(())
}

/// Gives each line a margin that says whose it is, so that an agent cannot pass its words off as
/// the user's or FTL's.
fn render(entry: &Entry) -> String {
    let paint = |margin| To::Stdout.paint(margin);
    let (first, later) = match entry.kind {
        Kind::Request => (paint("> ").bold(), paint("> ").bold()),
        Kind::ReportedRequest => (paint("│ you typed: ").cyan(), paint("│ ").cyan()),
        Kind::Message => (paint("│ ").cyan(), paint("│ ").cyan()),
        Kind::Tool => (paint("▸ ").green(), paint("▸ ").dim()),
        Kind::ToolOutput | Kind::Stdout | Kind::Stderr => (paint("    "), paint("    ")),
        Kind::ToolError => (paint("  ✗ ").red(), paint("    ")),
        Kind::Note => (paint("note: ").yellow(), paint("      ")),
        Kind::End => (paint("ended: ").bold(), paint("       ")),
    };
    let mut text = match entry.kind {
        Kind::Request => format!("\n{}\n", To::Stdout.paint(ui::local_time(entry.time)).dim()),
        _ => String::new(),
    };
    let escaped = escape::lines(&entry.text.replace("\r\n", "\n").replace('\r', "\n"));
    for (index, line) in escaped.lines().enumerate() {
        text += &format!("{}{line}\n", if index == 0 { &first } else { &later });
    }
    text
}
