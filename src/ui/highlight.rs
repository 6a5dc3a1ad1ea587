//! Syntax colours, worked out on a thread of their own: a grammar can take any time over a hostile
//! line, and nothing waits for it but the colours.

use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use console::Style;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// A longer line stays plain.
pub const MAX_LINE_BYTES: usize = 1000;
/// So does the rest of a file that has taken this long, once the grammar is warm.
const PATIENCE: Duration = Duration::from_secs(3);
const WARMING_LINES: usize = 50;

static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tint {
    Comment,
    Text,
    Keyword,
    Name,
}

/// The first that matches the innermost scope wins.
const TINTS: [(&str, Option<Tint>); 11] = [
    ("comment", Some(Tint::Comment)),
    ("string", Some(Tint::Text)),
    ("keyword.operator.word", Some(Tint::Keyword)),
    ("keyword.operator", None),
    ("keyword", Some(Tint::Keyword)),
    ("storage", Some(Tint::Keyword)),
    ("markup.heading", Some(Tint::Keyword)),
    ("constant", Some(Tint::Name)),
    ("entity.name", Some(Tint::Name)),
    ("support.type", Some(Tint::Name)),
    ("support.function", Some(Tint::Name)),
];

/// For each line from the first, its tinted parts in order.
pub type Tints = Vec<Vec<(Range<usize>, Tint)>>;

/// A file's name, and its text as far as it is shown.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub text: Arc<str>,
}

/// Takes sources and gives their tints, each under the caller's number.
pub struct Highlighter {
    pub sources: Sender<(usize, Source)>,
    pub tints: Receiver<(usize, Tints)>,
}

impl Tint {
    /// The terminal's own palette suits its background. Red and green are the diff's.
    pub fn over(self, style: &Style) -> Style {
        match self {
            Self::Comment => style.clone().dim(),
            Self::Text => style.clone().yellow(),
            Self::Keyword => style.clone().magenta(),
            Self::Name => style.clone().cyan(),
        }
    }
}

impl Highlighter {
    pub fn start() -> Self {
        let (sources, waiting) = channel::<(_, Source)>();
        let (done, tints) = channel();
        std::thread::spawn(move || {
            waiting.into_iter().try_for_each(|(number, source)| {
                done.send((number, source.tints().unwrap_or_default()))
            })
        });
        Self { sources, tints }
    }
}

impl Source {
    fn tints(&self) -> Option<Tints> {
        let lines = || self.text.split_inclusive('\n');
        let by_name = |name| GRAMMARS.find_syntax_by_extension(name);
        let grammar = by_name(&self.name)
            .or_else(|| by_name(self.name.rsplit_once('.')?.1))
            .or_else(|| {
                let first = lines().next().filter(|line| line.len() <= MAX_LINE_BYTES)?;
                GRAMMARS.find_syntax_by_first_line(first)
            })?;
        let scopes = TINTS.map(|(name, tint)| (Scope::new(name).unwrap_or_default(), tint));
        let tint_of = |scope: &Scope| scopes.iter().find(|(kind, _)| kind.is_prefix_of(*scope));

        let mut parser = ParseState::new(grammar);
        let mut stack = ScopeStack::new();
        let mut tints = Tints::new();
        let started = Instant::now();
        for line in lines() {
            if tints.len() > WARMING_LINES && started.elapsed() > PATIENCE {
                break;
            }
            let mut parts = Vec::new();
            if line.len() <= MAX_LINE_BYTES {
                let steps = parser.parse_line(line, &GRAMMARS).ok()?;
                for (range, step) in ScopeRangeIterator::new(&steps, line) {
                    stack.apply(step).ok()?;
                    let tint = stack.as_slice().iter().rev().find_map(tint_of);
                    parts.extend(tint.and_then(|(_, tint)| Some((range, (*tint)?))));
                }
            }
            tints.push(parts);
        }
        Some(tints)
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
        let tints = source.tints().unwrap();
        let first = |line: usize| tints[line].iter().find(|(range, _)| !range.is_empty());
        assert_eq!(first(1).unwrap().1, Tint::Text);
        assert_eq!(first(3), Some(&(0..2, Tint::Keyword)));
        assert_eq!(first(4), None);
    }
}
