//! Extracts JSON or code from a model's reply, which often wraps it in prose.

use serde_json::{Value, json};

/// How many `{` are tried as the start of an object. It bounds the work on a reply full of them.
const MAX_STARTS: usize = 64;

/// Returns the longest JSON object in `reply`.
pub fn json_in(reply: &str) -> Option<Value> {
    let objects = reply
        .match_indices('{')
        .take(MAX_STARTS)
        .filter_map(|(start, _)| {
            let mut values =
                serde_json::Deserializer::from_str(&reply[start..]).into_iter::<Value>();
            let value = values.next()?.ok()?;
            Some((values.byte_offset(), value))
        });
    objects
        .max_by_key(|(length, _)| *length)
        .map(|(_, value)| value)
}

/// The JSON schema of a reply that is one file of code.
pub(super) fn code_schema() -> Value {
    json!({"type": "object", "properties": {"source": {"type": "string"}}})
}

/// Returns the code in a reply that fits [`code_schema`], or else the longest fenced block. It must
/// be one that `is_wanted` accepts. A reply with no fence counts as one block.
pub(super) fn code_in(reply: &str, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let source = source_in(reply);
    let reply = match &source {
        Some(source) if source.starts_with("```") => source,
        Some(_) => return source.filter(|code| is_wanted(code)),
        None => reply,
    };
    let mut blocks = Vec::new();
    let mut open = None::<(&str, String)>;
    for line in reply.trim_start_matches('\u{feff}').lines() {
        match &mut open {
            Some((fence, _)) if line.trim_end() == *fence => {
                blocks.extend(open.take().map(|(_, code)| code))
            }
            Some((fence, code)) => {
                let indent = fence.trim_end_matches('`');
                code.extend([line.strip_prefix(indent).unwrap_or(line), "\n"]);
            }
            None if line.trim_start().starts_with("```") => {
                let rest = line.trim_start().trim_start_matches('`');
                open = Some((&line[..line.len() - rest.len()], String::new()));
            }
            None => {}
        }
    }
    if blocks.is_empty() && open.is_none() {
        blocks.push(format!("{}\n", reply.trim()));
    }
    blocks
        .into_iter()
        .map(|block| source_in(&block).unwrap_or(block))
        .filter(|code| is_wanted(code))
        .max_by_key(String::len)
}

/// Returns the code in `text`, if `text` is JSON that fits [`code_schema`].
fn source_in(text: &str) -> Option<String> {
    let structured: Value = serde_json::from_str(text).ok()?;
    Some(format!("{}\n", structured["source"].as_str()?.trim()))
}

/// Returns at most `limit` bytes of `text`, followed by `…` if it was cut.
pub(super) fn shortened(text: &str, limit: usize) -> String {
    if text.len() > limit {
        format!("{}…", &text[..text.floor_char_boundary(limit)])
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_found_among_prose_and_braces() {
        let reply = "In `f() {}` I saw {this:\n```json\n{\"a\": {\"b\": \"}\"}}\n```\nDone }";
        assert_eq!(json_in(reply), Some(serde_json::json!({"a": {"b": "}"}})));
        assert_eq!(json_in("{\"a\": "), None);
    }

    #[test]
    fn code_is_found_among_prose_and_other_blocks() {
        let is_test = |code: &str| code.contains("assert");
        let reply = "Here:\r\n````python\r\nassert '''\r\n```\r\n'''\r\n````\r\nRun:\n```\npytest -q --and-a-long-line-of-options\n```";
        assert_eq!(code_in(reply, is_test).unwrap(), "assert '''\n```\n'''\n");
        assert_eq!(code_in("assert 1", is_test).unwrap(), "assert 1\n");
        let fenced_json = "```json\n{\"source\": \"assert 1\"}\n```";
        assert_eq!(code_in(fenced_json, is_test).unwrap(), "assert 1\n");
        assert_eq!(code_in("```python\nassert 1 ==", is_test), None);
        assert_eq!(code_in("I cannot help.", is_test), None);
    }
}
