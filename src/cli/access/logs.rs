use ftl_services::log::LogEntry;

use crate::flow::Result;
use crate::flow::access::audit;
use crate::flow::context::Invocation;
use crate::ui::{self, escape, table};

const TASK_WIDTH: usize = 50;
const SNAPSHOT_WIDTH: usize = 8;

/// Show the latest entries of the audit log
#[derive(clap::Args)]
pub struct Arguments {
    /// How many entries to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Show every project's entries
    #[arg(long)]
    all: bool,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
    /// Show only this machine's entries, not those in DynamoDB
    #[arg(long)]
    local: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let (tail, remote_result) =
        audit::read(invocation, arguments.limit, arguments.all, arguments.local)?;
    if tail.damaged > 0 {
        ui::warn(format!(
            "damaged lines in the log were passed over: {}",
            tail.damaged
        ));
    }
    if arguments.json {
        for entry in &tail.entries {
            let line = serde_json::to_string(entry)?;
            ui::output(escape::json(&line) + "\n")?;
        }
    } else if tail.entries.is_empty() {
        ui::say("No log entries.");
    } else {
        let header = ["TIME", "EVENT", "TASK", "SNAPSHOT", "RESULT"];
        ui::output(table::render(header, tail.entries.iter().map(row)))?;
    }
    remote_result
}

fn row(entry: &LogEntry) -> [String; 5] {
    let first_line = entry.text("task").lines().next().unwrap_or_default();
    let task = match (entry.text("name"), first_line) {
        ("", text) => text.into(),
        (name, text) => format!("{name}: {text}"),
    };
    // Prefer the id that `ftl snapshots restore` takes, if the entry has it.
    let snapshot = match entry.text("trace_id") {
        "" => entry.text("snapshot"),
        id => id,
    };
    [
        entry.time().map(ui::local_time).unwrap_or_default(),
        entry.text("event").into(),
        console::truncate_str(&escape::line(&task), TASK_WIDTH, "…").into(),
        snapshot.chars().take(SNAPSHOT_WIDTH).collect(),
        format!("{} {}", entry.text("host"), entry.text("result"))
            .trim()
            .into(),
    ]
}
