//! The live view of tasks that run side by side. In a terminal each task has one line that updates.
//! Elsewhere the view is a log.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::task::{Outcome, Task};
use ftl_core::domain::test_run::TestResult;

use super::progress::{left_out_notice, published_notice, tool_label};
use super::{To, duration, escape};

/// How many distinct notes, warnings and denials are printed. An agent can cause any number of
/// them.
const MAX_MESSAGES: usize = 500;
/// A line of output longer than this is split.
const MAX_LINE_BYTES: usize = 8 << 10;

/// Shows the progress of several tasks at once. Each is identified by its index.
#[derive(Clone)]
pub struct ParallelProgress(Arc<Mutex<View>>);

struct View {
    /// The live lines, or `None` without a terminal.
    bars: Option<MultiProgress>,
    rows: Vec<TaskRow>,
    /// Where the commands' own stdout goes.
    output: To,
    /// The messages that have been printed, so that none is repeated.
    printed: HashSet<String>,
}

#[derive(Default)]
struct TaskRow {
    name: String,
    bar: Option<ProgressBar>,
    started: Option<Instant>,
    /// What stdout and stderr have written since their last line break.
    partial_lines: [Vec<u8>; 2],
}

impl ParallelProgress {
    pub fn new(count: usize, output: To) -> Self {
        let target = ProgressDrawTarget::stderr();
        let is_live = io::stderr().is_terminal() && !target.is_hidden();
        Self(Arc::new(Mutex::new(View {
            bars: is_live.then(|| MultiProgress::with_draw_target(target)),
            rows: (0..count).map(|_| TaskRow::default()).collect(),
            output,
            printed: HashSet::new(),
        })))
    }

    pub fn reporter_of(&self, index: usize) -> Arc<dyn Reporter> {
        Arc::new(RowReporter {
            view: self.0.clone(),
            index,
        })
    }

    /// Gives a task its name, and its live line.
    pub fn name(&self, index: usize, name: &str) {
        let mut view = self.view();
        let bar = view.bars.as_ref().map(|bars| {
            let style = ProgressStyle::with_template(
                "{spinner} {prefix:.bold} {elapsed:>3.dim} {wide_msg}",
            );
            let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden());
            let bar = bars.add(bar.with_style(style).with_prefix(name.to_owned()));
            bar.set_message("waiting");
            bar
        });
        let row = &mut view.rows[index];
        row.name = name.into();
        row.bar = bar;
    }

    /// Replaces a task's live line with how it ended.
    pub fn end(&self, index: usize, result: Result<&Task, &str>) {
        let mut view = self.view();
        view.flush(index);
        if let Some(bar) = view.rows[index].bar.take() {
            bar.finish_and_clear();
        }
        let passes = |task: &Task| {
            task.tests
                .iter()
                .all(|run| run.result == TestResult::Passed)
        };
        let mark = match result.map(|task| (task.outcome, passes(task))) {
            Ok((Some(Outcome::Ok), true)) => To::Stderr.paint("✓").green(),
            Ok((Some(Outcome::Ok), false)) => To::Stderr.paint("!").yellow(),
            _ => To::Stderr.paint("✗").red(),
        };
        let row = &view.rows[index];
        let elapsed = row
            .started
            .map(|started| format!("  {}", duration(started.elapsed())));
        let line = format!(
            "{mark} {} {}{}\n",
            To::Stderr.paint(&row.name).bold(),
            escape::line(&result.map_or_else(String::from, describe_result)),
            To::Stderr.paint(elapsed.unwrap_or_default()).dim()
        );
        view.write(To::Stderr, &line);
    }

    /// Removes the live lines.
    pub fn close(&self) {
        let mut view = self.view();
        let bars = view.rows.iter_mut().filter_map(|row| row.bar.take());
        bars.for_each(|bar| bar.finish_and_clear());
    }

    fn view(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn describe_result(task: &Task) -> String {
    let mut parts = vec![match task.changes.len() {
        0 => "changed nothing".into(),
        1 => "changed 1 file".into(),
        count => format!("changed {count} files"),
    }];
    if let Some(outcome) = task.outcome.filter(|&outcome| outcome != Outcome::Ok) {
        let code = task.exit_code.map(|code| format!("exit code {code}"));
        let cause = task.summary.as_deref().map(tool_label).or(code);
        parts.push(cause.map_or(outcome.to_string(), |cause| format!("{outcome} ({cause})")));
    }
    let failures = task
        .tests
        .iter()
        .filter(|run| run.result != TestResult::Passed);
    parts.extend(failures.map(ToString::to_string));
    parts.join("; ")
}

/// Reports one task's events. It asks no questions, because there would be no telling which task a
/// key was meant for.
struct RowReporter {
    view: Arc<Mutex<View>>,
    index: usize,
}

impl Reporter for RowReporter {
    fn report(&self, event: Event) {
        let mut view = self.view.lock().unwrap_or_else(PoisonError::into_inner);
        view.show(self.index, event);
    }
}

impl View {
    fn show(&mut self, index: usize, event: Event) {
        let row = &mut self.rows[index];
        match event {
            // A task has no name until the shared snapshot is taken, and that stage is not shown.
            Event::StageStarted(stage) if !row.name.is_empty() => {
                if row.started.is_none() {
                    row.started = Some(Instant::now());
                    if let Some(bar) = &row.bar {
                        bar.reset_elapsed();
                        bar.enable_steady_tick(Duration::from_millis(100));
                    }
                }
                if let Some(bar) = &row.bar {
                    bar.set_message(stage.name());
                }
            }
            Event::StageEnded(..) => self.flush(index),
            Event::StageStarted(_)
            | Event::ToolEnded { .. }
            | Event::Spent(_)
            | Event::QuestionClosed => {}
            Event::Published { port, url } => {
                self.print_once(index, "note:", &published_notice(port, &url))
            }
            Event::LeftOut(file) => self.print_once(index, "note:", &left_out_notice(&file)),
            Event::Notice(text) => self.print_once(index, "note:", &text),
            Event::Warning(text) => self.print_once(index, "warning:", &text),
            Event::Denied { host, reason } => {
                self.print_once(index, "denied:", &format!("{host}: {reason}"))
            }
            Event::Stdout(data) => self.forward_output(index, 0, &data),
            Event::Stderr(data) => self.forward_output(index, 1, &data),
            Event::AgentMessage(text) => {
                for line in text.lines().filter(|line| !line.trim().is_empty()) {
                    self.show_activity(index, format!("│ {}", escape::line(line)));
                }
            }
            Event::ToolStarted { label, .. } => {
                self.show_activity(index, format!("▸ {}", tool_label(&label)))
            }
        }
    }

    /// Shows what a task is doing, on its live line or else in the log.
    fn show_activity(&self, index: usize, text: String) {
        match &self.rows[index] {
            TaskRow { bar: Some(bar), .. } => bar.set_message(text),
            TaskRow { name, .. } => self.write(To::Stderr, &format!("{name} {text}\n")),
        }
    }

    /// Prints a message, unless it has been printed already. Until the tasks have names their
    /// messages are identical, so those appear once for all of them.
    fn print_once(&mut self, index: usize, label: &str, text: &str) {
        let line = format!("{} {label} {}", self.rows[index].name, escape::line(text));
        if self.printed.len() < MAX_MESSAGES && self.printed.insert(line.clone()) {
            self.write(To::Stderr, &format!("{}\n", line.trim_start()));
        }
    }

    /// Prints each complete line of a command's output after the task's name. `stream` is 0 for its
    /// stdout and 1 for its stderr.
    fn forward_output(&mut self, index: usize, stream: usize, data: &[u8]) {
        let row = &mut self.rows[index];
        let mut text = String::new();
        for piece in data.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let line = &mut row.partial_lines[stream];
            line.extend(piece);
            if matches!(piece.last(), Some(b'\r' | b'\n')) || line.len() > MAX_LINE_BYTES {
                let words = String::from_utf8_lossy(line.trim_ascii_end());
                if !words.is_empty() {
                    text += &format!("{} │ {}\n", row.name, escape::lines(&words));
                }
                line.clear();
            }
        }
        if !text.is_empty() {
            let to = if stream == 0 { self.output } else { To::Stderr };
            self.write(to, &text);
        }
    }

    /// Prints any output that is still waiting for a line break.
    fn flush(&mut self, index: usize) {
        for stream in [0, 1] {
            self.forward_output(index, stream, b"\n");
        }
    }

    fn write(&self, to: To, text: &str) {
        match &self.bars {
            Some(bars) => bars.suspend(|| to.write(text)),
            None => to.write(text),
        }
    }
}
