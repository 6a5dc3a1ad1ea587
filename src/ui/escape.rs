//! Escapes text so that it cannot act on the terminal. A character that would move the cursor,
//! reorder text or be invisible is spelled out instead, as in `\u{1b}`.

use std::fmt::Write;

/// Escapes text that has to stay on one line, such as a file name.
pub fn line(text: &str) -> String {
    spell_out(text, |_| false)
}

/// Escapes text, but keeps its line breaks and tabs.
pub fn lines(text: &str) -> String {
    spell_out(text, |character| matches!(character, '\n' | '\t'))
}

/// Escapes serialised JSON, without changing its meaning. serde_json itself escapes only the first
/// 32 control characters.
pub fn json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character == '\n' || !is_hidden(character) {
            escaped.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(escaped, "\\u{unit:04x}");
        }
    }
    escaped
}

fn spell_out(text: &str, keep: impl Fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hidden(character) && !keep(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Whether a character is a control character or is invisible.
pub(super) fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{34f}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{fff0}'..='\u{fffb}'
            // Variation selectors, except the last two, which are part of ordinary emoji.
            | '\u{fe00}'..='\u{fe0d}'
            | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invisible_characters_are_spelled_out() {
        assert_eq!(line("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
        assert_eq!(lines("a\tb\r\n\u{9b}"), "a\tb\\r\n\\u{9b}");
    }

    #[test]
    fn escaped_json_still_means_the_same() {
        let text = "\u{9b}\u{7f}\u{202e}\u{e0041}\né";
        let escaped = json(&serde_json::to_string(text).unwrap());
        assert!(!escaped.chars().any(is_hidden));
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }
}
