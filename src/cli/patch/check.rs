use std::path::PathBuf;

use crate::flow::Result;
use crate::flow::ci::check::report::Report;
use crate::flow::ci::check::{self, Options, Subject};
use crate::flow::failure::Exit;
use crate::ui;
use crate::ui::annotations::{self, Annotation};

/// Check commits or a patch for secrets and risky files
#[derive(clap::Args)]
pub struct Arguments {
    /// The commits to check, with the rules that the project has at A [default: the commits that
    /// HEAD's upstream lacks]
    #[arg(value_name = "A..B", group = "subject")]
    range: Option<String>,
    /// Check what is staged
    #[arg(long, group = "subject")]
    staged: bool,
    /// Check a patch file; `-` reads stdin
    #[arg(long, value_name = "FILE", group = "subject")]
    patch: Option<PathBuf>,
    /// The output format
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Fail unless each commit has an FTL approval that matches its content
    #[arg(long, conflicts_with_all = ["staged", "patch"])]
    require_approval: bool,
    /// Check only for secrets
    #[arg(long)]
    secrets_only: bool,
    /// Accept a path that the check holds or withholds
    #[arg(long, value_name = "PATH")]
    allow: Vec<PathBuf>,
    /// Skip the commits of a revision, or of the refs that a pattern matches. A pattern never
    /// matches ftl/ branches
    #[arg(long, value_name = "REV", conflicts_with_all = ["staged", "patch"])]
    not: Vec<String>,
    /// For git hooks: check tasks' commits in full, and other commits only for secrets
    #[arg(long, value_name = "BRANCH", conflicts_with_all = ["staged", "patch", "secrets_only"])]
    hook_branch: Option<String>,
    /// Print no text if the check passes
    #[arg(short, long)]
    quiet: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
    Github,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let subject = match arguments.patch {
        Some(path) => Subject::Patch(path),
        None if arguments.staged => Subject::Staged,
        None => Subject::Range {
            range: arguments.range,
            elsewhere: arguments.not,
        },
    };
    let options = Options {
        require_approval: arguments.require_approval,
        secrets_only: arguments.secrets_only,
        hook_branch: arguments.hook_branch,
        allow: Vec::new(),
    };
    let report = check::check(&subject, options, &arguments.allow)?;
    report.warnings.iter().for_each(ui::warn);
    let notes = annotations_of(&report);
    let is_silent = arguments.quiet && report.passed;
    match arguments.format {
        Format::Text if is_silent => {}
        Format::Text => ui::output(annotations::text(&notes))?,
        Format::Json => ui::json(&report)?,
        Format::Sarif => ui::json(&annotations::sarif(&notes))?,
        Format::Github => ui::output(annotations::github(&notes))?,
    }
    let checked = match (&subject, report.commits) {
        (Subject::Range { .. }, 1) => format!("{} (1 commit)", report.subject),
        (Subject::Range { .. }, count) => format!("{} ({count} commits)", report.subject),
        _ => report.subject.clone(),
    };
    if report.passed {
        if !is_silent {
            ui::say(format!("Passed: {checked}."));
        }
        return Ok(Exit::Done);
    }
    ui::error(format!("{checked} does not pass FTL's gate"));
    if notes
        .iter()
        .any(|note| note.fails() && note.verdict != "block")
    {
        ui::hint(
            "once you have read a held or withheld path, admit it with `--allow PATH` or `policy.allow`",
        );
    }
    if arguments.quiet {
        ui::hint("git's `--no-verify` skips the hooks on your own machine");
    }
    Ok(Exit::Refused)
}

fn annotations_of(report: &Report) -> Vec<Annotation> {
    let withheld = report
        .withheld
        .iter()
        .map(|n| Annotation::withheld(&n.item, n.commit, n.admitted));
    let findings = report
        .findings
        .iter()
        .map(|n| Annotation::finding(&n.item, n.commit, n.admitted));
    withheld.chain(findings).collect()
}
