//! Fills in a Compose file's `$NAME` and `${NAME:-default}`.

use std::collections::BTreeMap;

/// A text with its variables filled in.
#[derive(Debug, Default, PartialEq)]
pub struct Filled {
    pub text: String,
    /// The first variable that had neither a value nor a default, and so became empty.
    pub missing: Option<String>,
}

/// How deep defaults may be nested, as in `${A:-${B:-c}}`.
const MAX_DEPTH: usize = 16;

pub fn fill(text: &str, variables: &BTreeMap<String, String>) -> Filled {
    let mut filled = Filled::default();
    filled.append(text, variables, 0);
    filled
}

impl Filled {
    fn append(&mut self, mut rest: &str, variables: &BTreeMap<String, String>, depth: usize) {
        while let Some((before, after)) = rest.split_once('$') {
            self.text += before;
            let bare_name = split_name(after).0;
            let (reference, length) = match braced(after) {
                Some(inside) => (inside, inside.len() + 2),
                None => (bare_name, bare_name.len()),
            };
            rest = &after[length..];
            if length == 0 {
                self.text.push('$');
                rest = rest.strip_prefix('$').unwrap_or(rest);
            } else {
                self.append_variable(reference, variables, depth);
            }
        }
        self.text += rest;
    }

    fn append_variable(&mut self, reference: &str, all: &BTreeMap<String, String>, depth: usize) {
        let (name, rule) = split_name(reference);
        // After a colon, an empty value counts as none.
        let value = all.get(name);
        let value = value.filter(|value| !(value.is_empty() && rule.starts_with(':')));
        match (value, rule.trim_start_matches(':').split_at_checked(1)) {
            (None, Some(("-", other))) | (Some(_), Some(("+", other))) if depth < MAX_DEPTH => {
                self.append(other, all, depth + 1);
            }
            (None, Some(("+", _))) => {}
            (Some(value), _) => self.text += value,
            (None, _) => {
                self.missing.get_or_insert_with(|| name.into());
            }
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// Returns what is between the brace that `text` starts with and the one that closes it.
fn braced(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('{')?;
    let mut open = 1;
    let end = inside.find(|letter| {
        open += i32::from(letter == '{') - i32::from(letter == '}');
        open == 0
    })?;
    Some(&inside[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_filled_in_as_compose_does() {
        let variables = [("SET", "v"), ("EMPTY", "")].map(|(k, v)| (k.into(), v.into()));
        let variables = BTreeMap::from(variables);
        for (text, expected, missing) in [
            ("a $SET ${SET}b", "a v vb", None),
            ("${NO:-d} ${NO-d} ${SET:-d}", "d d v", None),
            ("${EMPTY:-d}|${EMPTY-d}|${NO:-}", "d||", None),
            ("${NO:-${NEITHER:-é}}", "é", None),
            ("${SET:+r}|${NO:+r}|${SET:?why}", "r||v", None),
            ("$$SET 5$ ${open", "$SET 5$ ${open", None),
            ("${NO:?why}:5432 $OTHER", ":5432 ", Some("NO")),
        ] {
            let filled = fill(text, &variables);
            assert_eq!(filled.text, expected, "{text}");
            assert_eq!(filled.missing.as_deref(), missing, "{text}");
        }
    }
}
