//! `ftl watch`: keeps a list of all tasks on the screen, and carries out what the user picks.

mod board;
mod frame;

use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ftl_core::domain::io_error::IoContext;

use self::board::{Action, Board};
use crate::config::home::Home;
use crate::flow::background::overview::{AllProjects, Row};
use crate::flow::context::Invocation;
use crate::flow::interrupt::DeferSignalsGuard;
use crate::flow::supervisor::queue;
use crate::flow::{Failure, Result, background};
use crate::ui::full_screen::FullScreen;
use crate::ui::{self, To, prompt, table};

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// Follow the tasks of all projects on one live screen
///
/// The tasks that need you are on top. You can answer a task's network question, follow it up,
/// join it, review it or stop it. Without a terminal, the list is printed once.
#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(invocation: &Invocation) -> Result<()> {
    let home = Home::locate()?;
    let mut projects = AllProjects::new(invocation, &home);
    if !ui::review::has_screen() || !io::stdout().is_terminal() {
        let rows = projects.rows(true);
        projects.problems.iter().for_each(ui::warn);
        return Ok(ui::output(table::render(
            frame::HEADER,
            rows.iter().map(frame::cells),
        ))?);
    }
    let _watching = queue::announce_watcher(&home)?;
    // The screen handles signals itself, so that it can restore the terminal.
    let _deferred = DeferSignalsGuard::new();
    let mut board = Board::new(projects.rows(true));
    loop {
        let Some((row, action)) = show(&mut board, &mut projects)? else {
            return Ok(());
        };
        board.note = hand_over(&row, action).unwrap_or_else(|failure| failure.message);
        board.update(projects.rows(true));
    }
}

/// Shows the board until the user quits, or picks an action that needs the terminal.
fn show(board: &mut Board, projects: &mut AllProjects) -> Result<Option<(Row, &'static str)>> {
    const SHOW: &str = "show the tasks";
    let mut screen = FullScreen::enter().doing(SHOW)?;
    let mut refreshed = Instant::now();
    let mut is_stale = false;
    loop {
        if std::mem::take(&mut is_stale) || refreshed.elapsed() >= REFRESH_INTERVAL {
            if board.update(projects.rows(false)) {
                To::Stderr.write("\x07");
            }
            refreshed = Instant::now();
        }
        screen.draw(frame::rows(board, &projects.problems, FullScreen::size()));
        let Some(key) = screen.next_key(REFRESH_INTERVAL).doing(SHOW)? else {
            continue;
        };
        let Some(action) = board.handle(key) else {
            continue;
        };
        let result = match action {
            Action::Quit => return Ok(None),
            Action::Interrupt => return Err(Failure::interrupted()),
            Action::Open(row, command) => return Ok(Some((row, command))),
            Action::Answer(row, question, answer) => {
                background::answer(&row.heading.name, &row.places, &question, answer)
                    .map(|()| format!("{}: {}", question.host, answer.word()))
            }
            Action::Stop(row) => run_quietly(&row, &["stop"], ""),
            Action::FollowUp(row, text) => {
                let sent = run_quietly(&row, &["code", "-d", "-", "--continue"], &text);
                board.unsent = if sent.is_err() { text } else { String::new() };
                sent.map(|_| format!("Sent the follow-up to {}.", row.heading.name))
            }
        };
        board.note = result.unwrap_or_else(|failure| failure.message);
        is_stale = true;
    }
}

/// Returns the command `ftl WORDS NAME`, in the task's project.
fn ftl(row: &Row, words: &[&str]) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(words)
        .arg(row.heading.name.as_str())
        .current_dir(&row.root);
    Ok(command)
}

/// Runs a command on the user's terminal. Returns a note for the board.
fn hand_over(row: &Row, command: &str) -> Result<String> {
    let status = ftl(row, &[command])
        .and_then(|mut ftl| ftl.status())
        .doing("run ftl")?;
    if !status.success() || command == "transcript" {
        prompt::line("Press Enter to go back.")?;
    }
    Ok(String::new())
}

/// Runs a command behind the board. Returns its first line, or fails with its error.
fn run_quietly(row: &Row, words: &[&str], input: &str) -> Result<String> {
    let run = || {
        let mut command = ftl(row, words)?;
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        // A command that fails early leaves its input unread.
        let _ = child
            .stdin
            .take()
            .map(|mut stdin| stdin.write_all(input.as_bytes()));
        child.wait_with_output()
    };
    let output = run().doing("run ftl")?;
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        return Ok(said.lines().next().unwrap_or_default().into());
    }
    let error = said.lines().skip_while(|line| !line.starts_with("error:"));
    Err(Failure::refused(error.collect::<Vec<_>>().join("; ")))
}
