//! Lays out the screen of `ftl watch`.

use std::path::{Path, PathBuf};

use console::{Alignment, Style, measure_text_width, pad_str};

use super::board::{Board, Prompt};
use crate::cli::background::cells;
use crate::flow::background::overview::{Row as Task, Urgency};
use crate::ui::escape;
use crate::ui::progress::{DOWNLOADS_CAVEAT, NETWORK_CHOICES};
use crate::ui::text::{self, Line, Row};

pub const HEADER: [&str; 7] = [
    "TASK",
    "PROJECT",
    "STATE",
    "TIME",
    "COST",
    "RESULT",
    "LAST STEP",
];
/// The widest that each column gets. The last takes what is left.
const MAX_WIDTHS: [usize; 6] = [24, 14, 20, 6, 12, 32];
const STATE: usize = 2;
const RESULT: usize = 5;
const KEYS: &str = "Enter answer, join or review   f follow up   s stop   t transcript   q quit";

pub fn cells(task: &Task) -> [String; 7] {
    let is_running = task.activity().is_some();
    [
        task.heading.name.to_string(),
        task.root
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        if is_running {
            cells::result(task)
        } else {
            task.state().to_string()
        },
        cells::age(task),
        cells::cost(task),
        if is_running {
            "-".into()
        } else {
            cells::ending(task)
        },
        cells::last_step(task),
    ]
}

/// Returns the rows of the whole screen.
pub fn rows(board: &Board, problems: &[String], (height, width): (usize, usize)) -> Vec<Row> {
    let footer: Vec<_> = footer(board, problems, width)
        .iter()
        .flat_map(|line| line.rows(width))
        .collect();
    let room = height.saturating_sub(footer.len() + 3).max(1);
    let selected = board.index().unwrap_or_default();
    let first = (selected + 1).saturating_sub(room);

    let texts: Vec<_> = board
        .rows
        .iter()
        .map(|task| cells(task).map(|cell| escape::line(&cell)))
        .collect();
    let mut widths = HEADER.map(str::len);
    for (column, most) in MAX_WIDTHS.into_iter().enumerate() {
        let widest = texts
            .iter()
            .map(|row| measure_text_width(&row[column]))
            .max();
        widths[column] = widest.unwrap_or_default().clamp(widths[column], most);
    }
    widths[MAX_WIDTHS.len()] = width;

    let dim = Style::new().dim();
    let mut rows = vec![title(board), Row::default()];
    rows.push(table_row(
        "  ",
        &HEADER.map(String::from),
        widths,
        width,
        |_| dim.clone(),
    ));
    for (index, (task, texts)) in board
        .rows
        .iter()
        .zip(&texts)
        .enumerate()
        .skip(first)
        .take(room)
    {
        let mark = if index == selected { "> " } else { "  " };
        rows.push(table_row(mark, texts, widths, width, |column| {
            style(task, column, index == selected)
        }));
    }
    if board.rows.is_empty() {
        rows.push(Row::new(
            "  Start one with `ftl code -d 'TASK'`.",
            &Style::new(),
        ));
    }
    rows.resize(height.saturating_sub(footer.len()), Row::default());
    rows.extend(footer);
    // On a very small screen, the prompt matters most.
    rows.split_off(rows.len().saturating_sub(height))
}

fn title(board: &Board) -> Row {
    let count = |urgencies: &[Urgency]| {
        board
            .rows
            .iter()
            .filter(|task| urgencies.contains(&task.urgency()))
            .count()
    };
    let counts = format!(
        "  {} for you, {} running, {} queued",
        count(&[Urgency::Waiting, Urgency::Ended]),
        count(&[Urgency::Running]),
        count(&[Urgency::Queued])
    );
    Row::new("FTL", &Style::new().bold()).then(&counts, &Style::new())
}

fn table_row(
    mark: &str,
    cells: &[String; 7],
    widths: [usize; 7],
    width: usize,
    style: impl Fn(usize) -> Style,
) -> Row {
    let mut row = Row::new(mark, &Style::new().bold());
    for (column, (cell, wanted)) in cells.iter().zip(widths).enumerate() {
        let room = wanted.min(width.saturating_sub(row.width() + 2));
        if room == 0 {
            break;
        }
        row = row
            .then(
                &pad_str(cell, room, Alignment::Left, Some("…")),
                &style(column),
            )
            .then(" ", &Style::new());
        if column < MAX_WIDTHS.len() {
            row = row.then(" ", &Style::new());
        }
    }
    row
}

fn style(task: &Task, column: usize, is_selected: bool) -> Style {
    let plain = Style::new();
    match (column, task.urgency()) {
        (0, _) if is_selected => plain.bold(),
        (STATE, Urgency::Waiting) => plain.yellow().bold(),
        (STATE, Urgency::Ended) => plain.yellow(),
        (STATE, Urgency::Running) => plain.cyan(),
        (_, Urgency::Queued | Urgency::Done) => plain.dim(),
        (RESULT, Urgency::Ended) if cells::is_troubled(task) => plain.red(),
        (RESULT, Urgency::Ended) => plain.green(),
        _ => plain,
    }
}

/// Writes a path in the user's home with `~`.
fn short_path(path: &Path) -> PathBuf {
    let in_home = std::env::home_dir()
        .and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    in_home.unwrap_or_else(|| path.into())
}

/// The open prompt, or else details of the selected task and the keys.
fn footer(board: &Board, problems: &[String], width: usize) -> Vec<Line> {
    let plain = Style::new();
    let dim = Style::new().dim();
    let bold = Style::new().bold();
    if let Some((task, prompt)) = &board.prompt {
        let name = &task.heading.name;
        return match prompt {
            Prompt::Answer(question) => vec![
                Line::prose(
                    &format!(
                        "{name} asks for {}. If you allow that, it can send your source there.",
                        question.host
                    ),
                    &bold,
                ),
                Line::prose(DOWNLOADS_CAVEAT, &dim),
                Line::prose(NETWORK_CHOICES, &plain),
            ],
            Prompt::FollowUp(typed) => vec![
                Line::prose(
                    &format!("Follow-up for {name} (Enter sends, Esc cancels):"),
                    &bold,
                ),
                Line::prose(
                    &format!(
                        "> {}_",
                        text::tail(&escape::line(typed), width.saturating_sub(4))
                    ),
                    &plain,
                ),
            ],
            Prompt::Stop => vec![Line::prose(
                &format!("Stop {name}, and keep its work? [y/n]"),
                &bold,
            )],
        };
    }
    let mut lines = Vec::from_iter(
        problems
            .first()
            .map(|text| Line::prose(text, &Style::new().yellow())),
    );
    if let Some(task) = board.index().map(|index| &board.rows[index]) {
        lines.push(Line::prose(
            &format!(
                "{}: {}",
                short_path(&task.root).display(),
                task.heading.title
            ),
            &dim,
        ));
        let urls = task.turns.iter().flat_map(|turn| &turn.urls);
        lines.extend(urls.map(|url| Line::prose(&format!("It serves {url}"), &plain)));
        if !task.conflicts.is_empty() {
            let paths = text::first_paths(task.conflicts.iter());
            let advice = format!(
                "It conflicts with your {paths}; run `ftl sync {}`.",
                task.heading.name
            );
            lines.push(Line::prose(&advice, &Style::new().red()));
        }
    }
    lines.extend((!board.note.is_empty()).then(|| Line::prose(&board.note, &bold)));
    lines.push(Line::prose(KEYS, &dim));
    lines
}
