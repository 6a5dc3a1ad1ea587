use std::io::IsTerminal;
use std::path::PathBuf;

use ftl_core::domain::verdict::Level;

use crate::cli::access::trust::trusted_context;
use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::patch::fetched::{self, Found, Named};
use crate::flow::patch::{export, withheld};
use crate::flow::records::tasks;
use crate::ui::{self, escape};

/// Print a task's patch as `git am` takes it, or recover its withheld files
#[derive(clap::Args)]
pub struct Arguments {
    name: Named,
    /// Write the withheld files to this new folder, made inert
    #[arg(long, value_name = "DIR")]
    withheld: Option<PathBuf>,
}

pub fn run(invocation: &Invocation, Arguments { name, withheld }: Arguments) -> Result<()> {
    let context = trusted_context(invocation)?;
    if let Some(folder) = withheld {
        let task = tasks::find(&context, &name.name)?.task;
        let recovered = withheld::recover(&context, &task, &folder)?;
        ui::say(match recovered.files {
            0 => format!("{} has no withheld file to recover.", task.name),
            count => format!(
                "Recovered {count} to {}. Each name ends in .withheld, so that nothing runs it.",
                folder.display()
            ),
        });
        recovered.notes.iter().for_each(ui::warn);
        return Ok(());
    }
    let found = fetched::find(&context, &name)?;
    let mail = export::mail(&context, &found)?;
    if let Found::Task(stored) = &found
        && stored.task.approval.is_none()
    {
        ui::warn(format!("{} is not approved", name.name));
        let findings = stored.task.findings.iter();
        findings
            .filter(|finding| finding.level != Level::Warn)
            .for_each(ui::detail);
    }
    if let Found::Branch(branch) = &found {
        let reading = branch.reading(&context)?;
        let mut notes = branch.objections.clone();
        let findings = reading.findings.iter().filter(|f| f.level != Level::Warn);
        notes.extend(findings.map(ToString::to_string));
        let withheld = reading.withheld.iter();
        notes.extend(withheld.map(|file| format!("withheld: {} [{}]", file.path, file.rule)));
        if !notes.is_empty() {
            ui::warn(format!(
                "{} is exported whole, and does not pass the gate",
                branch.label
            ));
            notes.iter().for_each(ui::detail);
        }
    }
    if mail.contains(&b'\r') {
        ui::hint("the patch has CRLF lines, so apply it with `git am --keep-cr`");
    }
    Ok(match std::io::stdout().is_terminal() {
        true => ui::output(escape::lines(&String::from_utf8_lossy(&mail))),
        false => ui::output(mail),
    }?)
}
