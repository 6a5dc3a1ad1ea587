//! Lays text out as git's readers expect it: a short subject, and a wrapped body.

use std::sync::LazyLock;

use regex::Regex;

use super::compile;

/// The most characters in a subject, and in a line of the body.
pub const COLUMNS: usize = 72;
/// A subject that ends at a clause must still be long enough to say something.
const MIN_CLAUSE_CHARACTERS: usize = 30;
/// A word is never broken, so that links keep working. A longer one than this is left out.
const MAX_WORD_CHARACTERS: usize = 300;
pub const CUT_MARK: &str = "[...]";

/// Words that a subject must not end with, because they promise more.
const DANGLING: [&str; 26] = [
    "a", "an", "and", "as", "at", "but", "by", "for", "from", "if", "in", "into", "is", "its",
    "of", "on", "or", "so", "that", "the", "to", "when", "which", "with", "&&", "|",
];
const ABBREVIATIONS: [&str; 5] = ["e.g", "i.e", "etc", "vs", "cf"];

/// Greetings, polite phrases and heading marks at the start of a request.
static LEAD_IN: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)^(?:#{1,6} +|(?:hi|hey|hello|ok|okay|thanks|great|now|also)[,.!] +",
        r"|(?:please|now|also|let's|(?:can|could|would) you|I(?: want| need|'d like| would like) you to),? +)+"
    ))
});
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| compile(r"[.!?](?:\s+|$)|[。！？]|\n"));
static CLAUSE_END: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"[,;:] |[，、；]| (?:[-–—(]|and |but |so |because |which |while |&& )")
});
/// A line's indentation, with its bullet or number if it has one.
static MARGIN: LazyLock<Regex> = LazyLock::new(|| compile(r"^ {0,12}(?:[-*+] |\d{1,3}[.)] )?"));

/// A subject, and the text that it does not cover.
pub struct Opening {
    pub subject: String,
    pub body: String,
}

impl Opening {
    pub fn new(subject: String, body: String) -> Self {
        Self { subject, body }
    }

    /// Makes the first sentence the subject. If that has to be shortened, the body is the whole
    /// text. Returns None if not even one word fits.
    pub fn of(text: &str) -> Option<Self> {
        let (sentence, rest) = first_sentence(text);
        let subject = shorten(sentence)?;
        let body = if subject == sentence { rest } else { text };
        Some(Self::new(subject, body.into()))
    }
}

/// Turns "can you add a form" into "Add a form". A first word that may be a name in the code, or a
/// prefix such as `fix:`, keeps its spelling.
pub fn as_instruction(request: &str) -> String {
    let mut text = LEAD_IN.replace(request.trim(), "").into_owned();
    let word = text.split_whitespace().next().unwrap_or_default();
    if word.bytes().all(|letter| letter.is_ascii_lowercase())
        && let Some(initial) = text.get_mut(..1)
    {
        initial.make_ascii_uppercase();
    }
    text
}

/// Splits `text` after its first sentence or line, and drops the mark that ends it.
pub fn first_sentence(text: &str) -> (&str, &str) {
    for end in SENTENCE_END.find_iter(text) {
        let before = &text[..end.start()];
        let rest = &text[end.end()..];
        let word = before.rsplit([' ', '(']).next().unwrap_or_default();
        let is_in_code = before.matches('`').count() % 2 == 1;
        // A full stop also follows an abbreviation or an item's number, and is a folder's name.
        let goes_on = is_in_code
            || ABBREVIATIONS.contains(&word)
            || word.is_empty()
            || before.bytes().all(|letter| letter.is_ascii_digit());
        if end.as_str().contains('\n') || !goes_on {
            return (before.trim_end().trim_end_matches([':', '.']), rest);
        }
    }
    (text.trim_end(), "")
}

/// Returns as much of `line` as fits in a subject, up to the end of a clause or else of a word.
/// Returns None if nothing does.
pub fn shorten(line: &str) -> Option<String> {
    let line = line.trim();
    let Some((limit, _)) = line.char_indices().nth(COLUMNS) else {
        return Some(line.to_owned()).filter(|line| !line.is_empty());
    };
    let clauses = CLAUSE_END.find_iter(line).map(|end| end.start());
    let clause = clauses.take_while(|&end| end <= limit).last();
    let clause = clause.filter(|&end| line[..end].chars().count() >= MIN_CLAUSE_CHARACTERS);
    let spaces = line.match_indices(char::is_whitespace).map(|(at, _)| at);
    let end = clause.or(spaces.take_while(|&at| at <= limit).last())?;
    let mut subject = line[..end].trim_end();
    while let Some((start, last)) = subject.rsplit_once(' ')
        && DANGLING.contains(&last)
    {
        subject = start.trim_end();
    }
    let subject = subject.trim_end_matches([',', ';', ':', '.']);
    Some(subject.to_owned()).filter(|subject| !subject.is_empty())
}

/// Wraps each long line of `text`, and keeps at most `max_lines`. It ends with a whole line of the
/// original if it can, and marks the cut.
pub fn fill(text: &str, max_lines: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines() {
        let mut wrapped = wrap(&line.replace('\t', "    "));
        if wrapped.is_empty() && lines.last().is_some_and(|last| !last.is_empty()) {
            lines.push(String::new());
        }
        let room = max_lines.saturating_sub(lines.len());
        if wrapped.len() > room {
            if lines.is_empty() {
                wrapped.truncate(room);
                lines = wrapped;
            }
            lines.push(CUT_MARK.into());
            break;
        }
        lines.extend(wrapped);
    }
    lines.join("\n").trim_end().into()
}

/// Breaks one line at spaces. The later lines are indented to where the text of the first starts.
fn wrap(line: &str) -> Vec<String> {
    let line = line.trim_end();
    if line.is_empty() {
        return Vec::new();
    }
    if line.chars().count() <= COLUMNS {
        return vec![line.into()];
    }
    let margin = MARGIN.find(line).map_or("", |found| found.as_str());
    let indent = " ".repeat(margin.len());
    let mut lines = Vec::new();
    let mut current = margin.to_owned();
    let words = line[margin.len()..].split_whitespace();
    for word in words.flat_map(|word| pieces(word, COLUMNS - margin.len())) {
        let is_started = current.len() > margin.len();
        if is_started && current.chars().count() + 1 + word.chars().count() > COLUMNS {
            lines.push(std::mem::replace(&mut current, indent.clone()));
        } else if is_started {
            current.push(' ');
        }
        current.push_str(&word);
    }
    lines.push(current);
    lines
}

/// Returns the parts of `word` between which a line may break. Only scripts that are written
/// without spaces have more than one.
fn pieces(word: &str, width: usize) -> Vec<String> {
    let letters = Vec::from_iter(word.chars());
    let is_wide = |letter: &char| ('\u{2e80}'..='\u{9fff}').contains(letter);
    let wide = letters.iter().filter(|letter| is_wide(letter)).count();
    if wide * 2 > letters.len() {
        // A break before other text could put any word at the start of a line.
        let mut parts = vec![String::new()];
        for letter in letters {
            match parts.last_mut() {
                Some(last) if !is_wide(&letter) || last.chars().count() < width / 2 => {
                    last.push(letter);
                }
                _ => parts.push(letter.into()),
            }
        }
        parts.retain(|part| part.chars().count() <= MAX_WORD_CHARACTERS);
        return parts;
    }
    let is_too_long = letters.len() > MAX_WORD_CHARACTERS;
    vec![if is_too_long { CUT_MARK } else { word }.into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opening(request: &str) -> [String; 2] {
        let opening = Opening::of(&as_instruction(request)).unwrap();
        [opening.subject, opening.body]
    }

    #[test]
    fn the_subject_is_the_first_sentence_as_an_instruction() {
        for (request, subject, body) in [
            ("add a form", "Add a form", ""),
            ("Hi, can you please add a form?", "Add a form", ""),
            ("add a form. Keep it small.", "Add a form", "Keep it small."),
            ("# Add a form\n\nSmall.", "Add a form", "Small."),
            (
                "fix: use v1.2, e.g. in a.py",
                "fix: use v1.2, e.g. in a.py",
                "",
            ),
            ("parse_args drops `a. b`", "parse_args drops `a. b`", ""),
            ("修复解析器。然后测试", "修复解析器", "然后测试"),
        ] {
            let [found, rest] = opening(request);
            assert_eq!([found.as_str(), rest.trim()], [subject, body]);
        }
    }

    #[test]
    fn a_long_subject_ends_at_a_clause_or_a_word_and_the_body_has_it_whole() {
        for (request, subject) in [
            (
                "Make the parser accept thousands separators, so that amounts from the bank load",
                "Make the parser accept thousands separators",
            ),
            (
                "Make the parser accept thousands separators in every amount column of the exported statements",
                "Make the parser accept thousands separators in every amount column",
            ),
        ] {
            assert_eq!(opening(request), [subject, request]);
        }
        assert!(Opening::of(&"x".repeat(73)).is_none());
        assert_eq!(shorten(&"é".repeat(72)), Some("é".repeat(72)));
    }

    #[test]
    fn a_list_item_wraps_under_its_text_and_a_link_stays_whole() {
        let link = format!("https://example.test/{}", "a".repeat(80));
        let filled = fill(&format!("- {}{link}\n\n\n\nend", "word ".repeat(15)), 9);
        let first = format!("- {}", ["word"; 14].join(" "));
        assert_eq!(filled, format!("{first}\n  word\n  {link}\n\nend"));
    }

    #[test]
    fn text_is_bounded_whatever_its_shape() {
        assert_eq!(fill("a\nb\nc", 2), "a\nb\n[...]");
        for text in ["word ", "x", "字", "a\n", " "].map(|unit| unit.repeat(9000) + "z") {
            let filled = fill(&text, 5);
            assert!(filled.lines().count() <= 6);
            assert!(filled.lines().all(|line| line.chars().count() <= COLUMNS));
        }
    }
}
