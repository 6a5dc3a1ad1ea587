//! How a line of code looks in the diff.
//!
//! Two separate cues tell an added line from a removed one, and either is enough:
//!
//! - The bar at the left edge is solid for an added line, shaded for a removed one and blank for
//!   an unchanged one. This works without colour, and for people who cannot tell red from green.
//! - An added line is green, a removed one is red and an unchanged one has no colour. Syntax
//!   highlighting applies to added lines only, and uses no warm colour that could pass for red.
//!
//! The colours are the terminal's basic ones, which its theme has already fitted to a light or a
//! dark background.

use std::ops::Range;

use console::Style;
use similar::ChangeTag;

use crate::ui::highlight::TokenKind;
use crate::ui::text::{Line, Row};

/// Stands in place of the line number where a line continues from the row above.
const CONTINUED: &str = "↪";

/// One line of a hunk, or one piece of a long line.
pub struct CodeLine<'a> {
    pub tag: ChangeTag,
    /// The line number, or `None` for a later piece of a long line.
    pub number: Option<usize>,
    pub text: &'a str,
    /// The parts of `text` to highlight, in order.
    pub tokens: &'a [(Range<usize>, TokenKind)],
    pub has_finding: bool,
}

impl CodeLine<'_> {
    /// Styles the text and adds its margin. `digits` is the width of the line numbers.
    pub fn render(&self, digits: usize) -> Line {
        let number = self
            .number
            .map_or(CONTINUED.into(), |number| number.to_string());
        let flag = if self.has_finding { '!' } else { ' ' };
        let first_margin = self.margin(&format!("{number:>digits$}{flag}"));
        let later_margin = self.margin(&format!("{CONTINUED:>digits$} "));
        Line::code(self.highlighted_text()).with_margins(first_margin, later_margin)
    }

    fn style(&self) -> Style {
        match self.tag {
            ChangeTag::Insert => Style::new().green(),
            ChangeTag::Delete => Style::new().red(),
            ChangeTag::Equal => Style::new(),
        }
    }

    /// The bar, then `label`, then the sign.
    fn margin(&self, label: &str) -> Row {
        let style = self.style();
        let bar_style = style.clone().bold();
        match self.tag {
            ChangeTag::Insert => Row::new("█", &bar_style).then(&format!("{label}+"), &style),
            ChangeTag::Delete => Row::new("░", &bar_style).then(&format!("{label}-"), &style),
            ChangeTag::Equal => Row::new(&format!(" {label} "), &style.dim()),
        }
    }

    fn highlighted_text(&self) -> Row {
        let style = self.style();
        if self.tag != ChangeTag::Insert {
            return Row::new(self.text, &style);
        }
        let mut row = Row::default();
        let mut done = 0;
        for (range, kind) in self.tokens {
            // A token can include the line ending, which the text lacks.
            let end = range.end.min(self.text.len());
            if let Some(gap) = self.text.get(done..range.start)
                && let Some(token) = self.text.get(range.start..end)
            {
                let token_style = match kind {
                    TokenKind::Comment => style.clone().dim(),
                    TokenKind::Literal => style.clone().cyan(),
                    TokenKind::Keyword | TokenKind::Name => style.clone().bold(),
                };
                row = row.then(gap, &style).then(token, &token_style);
                done = end;
            }
        }
        row.then(&self.text[done..], &style)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKENS: [(Range<usize>, TokenKind); 4] = [
        (0..2, TokenKind::Keyword),
        (3..4, TokenKind::Name),
        (5..6, TokenKind::Literal),
        (8..12, TokenKind::Comment),
    ];

    fn rows(tag: ChangeTag, width: usize) -> Vec<Row> {
        let line = CodeLine {
            tag,
            number: Some(7),
            text: "if f(1) # x",
            tokens: &TOKENS,
            has_finding: false,
        };
        line.render(3).rows(width)
    }

    #[test]
    fn the_bar_tells_lines_apart_without_colour_on_every_row() {
        let plain = |tag| Vec::from_iter(rows(tag, 14).iter().map(Row::plain));
        assert_eq!(plain(ChangeTag::Insert), ["█  7 +if f(1) ", "█  ↪ +# x"]);
        assert_eq!(plain(ChangeTag::Delete), ["░  7 -if f(1) ", "░  ↪ -# x"]);
        assert_eq!(plain(ChangeTag::Equal), ["   7  if f(1) ", "   ↪  # x"]);
    }

    #[test]
    fn highlighting_gives_no_two_kinds_of_line_the_same_colour() {
        let green = Style::new().green();
        let added = Row::new("█", &green.clone().bold())
            .then("  7 +", &green)
            .then("if", &green.clone().bold())
            .then(" ", &green)
            .then("f", &green.clone().bold())
            .then("(", &green)
            .then("1", &Style::new().cyan())
            .then(") ", &green)
            .then("# x", &green.clone().dim());
        assert_eq!(rows(ChangeTag::Insert, 80), [added]);

        let red = Style::new().red();
        let removed = Row::new("░", &red.clone().bold()).then("  7 -if f(1) # x", &red);
        assert_eq!(rows(ChangeTag::Delete, 80), [removed]);

        let unchanged = Row::new("   7  ", &Style::new().dim()).then("if f(1) # x", &Style::new());
        assert_eq!(rows(ChangeTag::Equal, 80), [unchanged]);
    }
}
