//! Lays out plain text in columns.

use console::{Alignment, measure_text_width, pad_str};

use super::{To, escape};

/// A table for stdout, with a bold header. Each cell is escaped.
pub fn render<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows
        .map(|row| row.map(|cell| escape::line(&cell)))
        .collect();
    let mut widths = header.map(str::len);
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let line = |cells: &[String; N]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let header = To::Stdout
        .paint(line(&header.map(String::from)))
        .bold()
        .to_string();
    let mut text = header + "\n";
    for row in &rows {
        text += &line(row);
        text.push('\n');
    }
    text
}
