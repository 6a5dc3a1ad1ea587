use std::io::IsTerminal;
use std::path::PathBuf;

use ftl_core::domain::verdict::Level;

use crate::cli::access::trust::trusted_context;
use crate::flow::Result;
use crate::flow::context::Invocation;
use crate::flow::patch::fetched::{self, TaskOrBranch, TaskOrBranchName};
use crate::flow::patch::{export, withheld};
use crate::flow::records::tasks;
use crate::ui::{self, escape};

/// Print a task's patch for `git am`, or save its withheld files
#[derive(clap::Args)]
pub struct Arguments {
    /// A task's name, or an ftl/ branch that you fetched
    name: TaskOrBranchName,
    /// Save the withheld files in this new folder, renamed so that nothing runs them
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
    if let TaskOrBranch::Task(stored) = &found
        && stored.task.approval.is_none()
    {
        ui::warn(format!("{} is not approved", name.name));
        let findings = stored.task.findings.iter();
        findings
            .filter(|finding| finding.level != Level::Warn)
            .for_each(ui::detail);
    }
    if let TaskOrBranch::Branch(branch) = &found {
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
    if std::io::stdout().is_terminal() {
        ui::output(escape::lines(&String::from_utf8_lossy(&mail)))?;
    } else {
        ui::output(mail)?;
    }
    Ok(())
}
