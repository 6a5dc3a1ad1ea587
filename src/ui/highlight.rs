//! Finds the keywords, literals and comments in source code, for syntax highlighting.
//!
//! The work runs on a thread of its own, because a grammar can take very long over a hostile line.
//! That delays only the highlighting.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// A line longer than this is not highlighted.
const MAX_LINE_BYTES: usize = 1000;
/// Once a file has taken this long, the rest of it is not highlighted.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// The time limit does not apply to this many first lines, during which the grammar is compiled.
const WARM_UP_LINES: usize = 50;

static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// What a highlighted part of a line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Comment,
    /// A string, a number or another constant.
    Literal,
    Keyword,
    /// The name in a definition, or a built-in type or function.
    Name,
}

/// The kind of token for each prefix of a grammar's scope name. The first prefix that matches
/// wins, and inner scopes are tried before outer ones.
const SCOPE_KINDS: [(&str, Option<TokenKind>); 11] = [
    ("comment", Some(TokenKind::Comment)),
    ("string", Some(TokenKind::Literal)),
    ("keyword.operator.word", Some(TokenKind::Keyword)),
    ("keyword.operator", None),
    ("keyword", Some(TokenKind::Keyword)),
    ("storage", Some(TokenKind::Keyword)),
    ("markup.heading", Some(TokenKind::Keyword)),
    ("constant", Some(TokenKind::Literal)),
    ("entity.name", Some(TokenKind::Name)),
    ("support.type", Some(TokenKind::Name)),
    ("support.function", Some(TokenKind::Name)),
];

/// The tokens of a file: for each line from the first, their byte ranges and kinds in order.
pub type Highlights = Vec<Vec<(Range<usize>, TokenKind)>>;

/// A file to highlight.
#[derive(Clone)]
pub struct Source {
    /// The file's name, which selects the grammar.
    pub name: String,
    /// The file's text, from its start to the last line that needs highlighting.
    pub text: Arc<str>,
}

/// The channels to the highlighting thread. A result has the number that its source was sent with.
pub struct Highlighter {
    pub sources: Sender<(usize, Source)>,
    pub results: Receiver<(usize, Highlights)>,
}

impl Highlighter {
    pub fn start() -> Self {
        let (sources, queue) = channel::<(usize, Source)>();
        let (finished, results) = channel();
        std::thread::spawn(move || {
            for (number, source) in queue {
                let highlights = source.highlight().unwrap_or_default();
                if finished.send((number, highlights)).is_err() {
                    break;
                }
            }
        });
        Self { sources, results }
    }
}

impl Source {
    /// Returns `None` if no grammar fits the file, or if the grammar fails on it.
    fn highlight(&self) -> Option<Highlights> {
        let lines = || self.text.split_inclusive('\n');
        let by_name = |name| GRAMMARS.find_syntax_by_extension(name);
        let grammar = by_name(&self.name)
            .or_else(|| by_name(self.name.rsplit_once('.')?.1))
            .or_else(|| {
                let first = lines().next().filter(|line| line.len() <= MAX_LINE_BYTES)?;
                GRAMMARS.find_syntax_by_first_line(first)
            })?;
        let kinds = SCOPE_KINDS.map(|(name, kind)| (Scope::new(name).unwrap_or_default(), kind));
        let look_up = |scope: &Scope| kinds.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));

        let mut parser = ParseState::new(grammar);
        let mut stack = ScopeStack::new();
        let mut highlights = Highlights::new();
        let started = Instant::now();
        for line in lines() {
            if highlights.len() > WARM_UP_LINES && started.elapsed() > TIME_LIMIT {
                break;
            }
            let mut tokens = Vec::new();
            if line.len() <= MAX_LINE_BYTES {
                let operations = parser.parse_line(line, &GRAMMARS).ok()?;
                for (range, operation) in ScopeRangeIterator::new(&operations, line) {
                    stack.apply(operation).ok()?;
                    let innermost = stack.as_slice().iter().rev().find_map(look_up);
                    if let Some((_, Some(kind))) = innermost {
                        tokens.push((range, *kind));
                    }
                }
            }
            highlights.push(tokens);
        }
        Some(highlights)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_followed_across_lines_and_a_huge_line_stays_plain() {
        let text = format!("x = '''\nif\n'''\nif 1: pass\n{}\n", "if ".repeat(400));
        let source = Source {
            name: "a.py".into(),
            text: text.into(),
        };
        let highlights = source.highlight().unwrap();
        let first = |line: usize| highlights[line].iter().find(|(range, _)| !range.is_empty());
        assert_eq!(first(1).unwrap().1, TokenKind::Literal);
        assert_eq!(first(3), Some(&(0..2, TokenKind::Keyword)));
        assert_eq!(first(4), None);
    }
}
