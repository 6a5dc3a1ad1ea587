//! Styled lines, and how they break into rows. All text is escaped as it enters one.

use console::{Style, measure_text_width};

use super::{To, escape};

const TAB: &str = "    ";

/// What fits on one line of the terminal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row(Vec<(String, Style)>);

/// Text behind a margin. The margin of its later rows keeps it from passing for a line of FTL's.
#[derive(Clone, Default)]
pub struct Line {
    margin: Row,
    later_margin: Row,
    text: Row,
    is_code: bool,
}

impl Row {
    pub fn new(text: &str, style: &Style) -> Self {
        Self::default().then(text, style)
    }

    /// What had to be spelled out is reversed, to tell it from the same letters in the text.
    pub fn then(mut self, text: &str, style: &Style) -> Self {
        for letter in text.chars() {
            match letter {
                '\t' => self.push(TAB, style),
                _ if escape::is_hidden(letter) => self.push(
                    &letter.escape_default().to_string(),
                    &style.clone().reverse(),
                ),
                _ => self.push(letter.encode_utf8(&mut [0; 4]), style),
            }
        }
        self
    }

    fn push(&mut self, text: &str, style: &Style) {
        match self.0.last_mut() {
            Some((last, same)) if same == style => last.push_str(text),
            _ => self.0.push((text.into(), style.clone())),
        }
    }

    fn letters(&self) -> impl Iterator<Item = (char, &Style)> {
        self.0
            .iter()
            .flat_map(|(text, style)| text.chars().map(move |letter| (letter, style)))
    }

    pub fn width(&self) -> usize {
        self.letters().map(|(letter, _)| cells(letter)).sum()
    }

    pub fn paint(&self, to: To) -> String {
        let paint = |(text, style): &(String, Style)| match to {
            To::Stdout => style.clone().for_stdout().apply_to(text).to_string(),
            To::Stderr => style.clone().for_stderr().apply_to(text).to_string(),
        };
        self.0.iter().map(paint).collect()
    }

    #[cfg(test)]
    pub fn plain(&self) -> String {
        self.letters().map(|(letter, _)| letter).collect()
    }
}

impl Line {
    /// Breaks between words.
    pub fn prose(text: &str, style: &Style) -> Self {
        Self::from(Row::new(text, style))
    }

    /// Breaks at the edge, and keeps every space.
    pub fn code(text: Row) -> Self {
        Self {
            is_code: true,
            ..text.into()
        }
    }

    pub fn behind(self, margin: Row, later_margin: Row) -> Self {
        Self {
            margin,
            later_margin,
            ..self
        }
    }

    /// The later rows line up under the first.
    pub fn labelled(self, label: Row) -> Self {
        let indent = Row::new(&" ".repeat(label.width()), &Style::new());
        self.behind(label, indent)
    }

    /// Never none, and no letter is lost.
    pub fn rows(&self, width: usize) -> Vec<Row> {
        let letters: Vec<_> = self.text.letters().collect();
        let mut rows = Vec::new();
        let mut rest = &letters[..];
        while rows.is_empty() || !rest.is_empty() {
            let mut row = match rows.is_empty() {
                true => self.margin.clone(),
                false => self.later_margin.clone(),
            };
            if row.width() + 2 > width {
                row = Row::default();
            }
            let room = width - row.width();
            let mut used = 0;
            let fitting = rest.iter().take_while(|(letter, _)| {
                used += cells(*letter);
                used <= room
            });
            let mut count = fitting.count().max(1).min(rest.len());
            if !self.is_code && count < rest.len() {
                let space = rest[..count].iter().rposition(|(letter, _)| *letter == ' ');
                count = space.map_or(count, |space| space + 1);
            }
            for (letter, style) in &rest[..count] {
                row.push(letter.encode_utf8(&mut [0; 4]), style);
            }
            rest = &rest[count..];
            rows.push(row);
        }
        rows
    }
}

impl From<Row> for Line {
    fn from(text: Row) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

/// Broken to fit, if `to` is a terminal that knows its width.
pub fn paint(lines: impl IntoIterator<Item = Line>, to: To) -> String {
    let width = to.size().map_or(usize::MAX, |(_, columns)| columns);
    let rows = lines.into_iter().flat_map(|line| line.rows(width));
    rows.map(|row| row.paint(to) + "\n").collect()
}

/// The end of `text`, in at most `width` cells.
pub fn tail(text: &str, width: usize) -> String {
    let text = escape::line(text);
    if text.chars().map(cells).sum::<usize>() <= width {
        return text;
    }
    let mut used = 1;
    let fitting = text.char_indices().rev().take_while(|(_, letter)| {
        used += cells(*letter);
        used <= width
    });
    let start = fitting.last().map_or(text.len(), |(start, _)| start);
    format!("…{}", &text[start..])
}

/// Terminals disagree about marks and selectors of no width. Counting each as a cell can only
/// break a row early, where the opposite would push text off the edge.
fn cells(letter: char) -> usize {
    match letter.is_ascii() {
        true => 1,
        false => measure_text_width(letter.encode_utf8(&mut [0; 4])).max(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(text: &str) -> Row {
        Row::new(text, &Style::new())
    }

    fn rows(line: &Line, width: usize) -> Vec<String> {
        line.rows(width).iter().map(Row::plain).collect()
    }

    #[test]
    fn prose_breaks_between_words_and_code_at_the_edge() {
        let prose = Line::from(plain("one two three")).labelled(plain("> "));
        assert_eq!(rows(&prose, 11), ["> one two ", "  three"]);
        let code = Line::code(plain("one two three")).behind(plain("1 "), plain("↪ "));
        assert_eq!(rows(&code, 11), ["1 one two t", "↪ hree"]);
    }

    #[test]
    fn no_width_loses_a_letter_or_overflows() {
        let text = plain("a\t界界 é\u{301}❤\u{fe0f}   \x1b[2J end");
        for width in 2..40 {
            let rows = Line::code(text.clone()).labelled(plain("~~~")).rows(width);
            assert!(rows.iter().all(|row| row.width() <= width), "{width}");
            let shown: String = rows.iter().map(Row::plain).collect();
            let letters = |text: &str| text.replace([' ', '~'], "");
            assert_eq!(letters(&shown), letters(&text.plain()));
        }
    }

    #[test]
    fn a_long_path_keeps_its_end() {
        assert_eq!(tail("src/界/main.rs", 11), "…界/main.rs");
        assert_eq!(tail("a\nb", 11), r"a\nb");
    }
}
