//! Finds new or changed install scripts in a JSON manifest, and passes over the rest of it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::rules::Rule;
use crate::domain::text::decode;
use crate::domain::verdict::Finding;

/// Returns a finding for a script that runs automatically and is new or changed, if there is one.
pub fn changed(rule: &Rule, old: Option<&[u8]>, new: &[u8]) -> Option<Finding> {
    let new = decode(new);
    let Ok(manifest) = serde_json::from_str::<Value>(&new) else {
        // A package manager's parser may accept what this one does not.
        let may_hold_script = new.contains("\\u")
            || rule
                .json
                .iter()
                .filter_map(|pointer| pointer.split('/').nth(1))
                .any(|key| new.contains(key));
        return may_hold_script.then(|| rule.finding(None));
    };
    let old = old
        .and_then(|old| serde_json::from_str(&decode(old)).ok())
        .unwrap_or_default();
    let before = automatic_scripts(rule, &old);
    let (pointer, _) = automatic_scripts(rule, &manifest)
        .into_iter()
        .find(|(pointer, script)| before.get(pointer) != Some(script))?;
    let key = format!("\"{}\"", pointer.rsplit('/').next().unwrap_or_default());
    let line = new.lines().zip(1..).find(|(text, _)| text.contains(&key));
    Some(Finding {
        line: line.map(|(_, number)| number),
        ..rule.finding(None)
    })
}

/// Returns the commands of the scripts that run automatically, a line for each.
pub fn automatic_commands(rule: &Rule, manifest: &str) -> String {
    let manifest = serde_json::from_str(manifest).unwrap_or_default();
    let scripts = automatic_scripts(rule, &manifest).into_values();
    scripts.map(|script| format!("{script}\n")).collect()
}

/// The scripts that the rule names, and those that they call, by JSON pointer.
fn automatic_scripts<'a>(rule: &Rule, manifest: &'a Value) -> BTreeMap<String, &'a Value> {
    let mut found = BTreeMap::new();
    let mut queue = rule.json.clone();
    while let Some(pointer) = queue.pop() {
        let Some(script) = manifest.pointer(&pointer) else {
            continue;
        };
        if found.insert(pointer, script).is_some() {
            continue;
        }
        let command = script.to_string();
        for word in command.split(|c: char| !c.is_alphanumeric() && !":-_.".contains(c)) {
            if manifest["scripts"].get(word).is_some() {
                queue.extend(["", "pre", "post"].map(|stage| format!("/scripts/{stage}{word}")));
            }
        }
    }
    found
}
