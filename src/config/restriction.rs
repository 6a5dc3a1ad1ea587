//! Restrictions: the settings that take something away from an agent, or that keep code from being
//! sent to a model.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use ftl_core::domain::limits::Size;

/// The keys that need no trust but can still be restrictions, which this module calls choices.
/// Without a check, a cloned file could undo the user's short timeout or turn a model back on.
pub const CHOICE_KEYS: [&str; 3] = ["timeout", "tester", "reviewer"];

/// A key and a value that restricts. Each item of a list is a restriction of its own, whose value
/// is a list of only that item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restriction {
    pub key: Vec<String>,
    pub value: Value,
}

/// A value in a later layer of settings that undoes a restriction.
#[derive(Clone, Serialize)]
pub struct Override {
    pub key: Vec<String>,
    pub value: Value,
}

impl Override {
    /// Removes the overriding key from `layer`.
    pub fn remove_from(&self, layer: &mut Map<String, Value>) {
        if let Some((last, parents)) = self.key.split_last()
            && let Some(object) = parents
                .iter()
                .try_fold(layer, |object, name| object.get_mut(name)?.as_object_mut())
        {
            object.remove(last);
        }
    }
}

impl Restriction {
    /// Finds every restriction in one layer of settings.
    pub fn all_in(layer: &Map<String, Value>) -> Vec<Self> {
        let mut found = Vec::new();
        collect_restrictions(&mut Vec::new(), layer, &mut found);
        found
    }

    /// Whether its key is one of `CHOICE_KEYS`.
    pub fn is_choice(&self) -> bool {
        CHOICE_KEYS.contains(&self.name().as_str())
    }

    /// The key as a dotted path, such as `policy.hold`.
    pub fn name(&self) -> String {
        self.key.join(".")
    }

    /// The value that `layer` gives to this restriction's key.
    pub fn value_in<'a>(&self, layer: &'a Map<String, Value>) -> Option<&'a Value> {
        value_at(&self.key, layer)
    }

    /// The setting in `layer` that would undo this restriction, if `layer` were merged on top of
    /// it.
    pub fn override_in(&self, layer: &Map<String, Value>) -> Option<Override> {
        // Lists append, so a later list takes nothing away.
        if let Some(value) = self.value_in(layer)
            && !value.is_array()
            && !self.is_kept_by(Some(value))
        {
            return Some(Override {
                key: self.key.clone(),
                value: value.clone(),
            });
        }
        self.lifting_keys().into_iter().find_map(|key| {
            let value = value_at(&key, layer)?.clone();
            let lifts = !value.is_null() && value != json!([]) && !restricts(&key, &value);
            lifts.then_some(Override { key, value })
        })
    }

    /// The other keys that can undo this restriction, as `policy.allow` undoes `policy.hold`.
    fn lifting_keys(&self) -> Vec<Vec<String>> {
        let owned = |key: &[&str]| key.iter().copied().map(String::from).collect();
        let of_secret =
            |name| Vec::from(["pass", "secret"].map(|key| owned(&["secrets", name, key])));
        let key: Vec<_> = self.key.iter().map(String::as_str).collect();
        match key[..] {
            ["policy", "hold" | "withhold" | "new_files"] => vec![owned(&["policy", "allow"])],
            ["secrets", name, _] => of_secret(name),
            ["shadow_env"] => self.value[0].as_str().map(of_secret).unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    /// Whether setting the key to `value` restricts at least as much as this does.
    pub fn is_kept_by(&self, value: Option<&Value>) -> bool {
        let bytes = |size: &Value| Some(Size::deserialize(size).ok()?.bytes());
        if self.key.first().is_some_and(|name| name == "limits")
            && let Some(own) = bytes(&self.value)
            && let Some(new) = value.and_then(bytes)
        {
            return new <= own;
        }
        match (&self.value, value) {
            (Value::Array(own), Some(Value::Array(list))) => {
                own.iter().all(|item| list.contains(item))
            }
            (Value::Number(own), Some(Value::Number(new))) => new.as_f64() <= own.as_f64(),
            (Value::String(own), Some(Value::String(new))) => own.trim() == new.trim(),
            (own, new) => Some(own) == new,
        }
    }

    /// A layer of settings that has only this restriction.
    pub fn as_layer(&self) -> Map<String, Value> {
        let nest = |inner: Value, name: &String| json!({ name: inner });
        match self.key.iter().rev().fold(self.value.clone(), nest) {
            Value::Object(layer) => layer,
            _ => Map::new(),
        }
    }
}

fn value_at<'a>(key: &[String], layer: &'a Map<String, Value>) -> Option<&'a Value> {
    let (first, rest) = key.split_first()?;
    rest.iter()
        .try_fold(layer.get(first)?, |value, name| value.get(name))
}

fn collect_restrictions(
    key: &mut Vec<String>,
    object: &Map<String, Value>,
    found: &mut Vec<Restriction>,
) {
    for (name, value) in object {
        key.push(name.clone());
        let values = match value {
            Value::Object(inner) => {
                collect_restrictions(key, inner, found);
                Vec::new()
            }
            Value::Array(list) => list.iter().map(|item| json!([item])).collect(),
            _ => vec![value.clone()],
        };
        for value in values.into_iter().filter(|value| restricts(key, value)) {
            let key = key.clone();
            found.push(Restriction { key, value });
        }
        key.pop();
    }
}

/// Whether `value` at `key` is a restriction.
fn restricts(key: &[String], value: &Value) -> bool {
    let key: Vec<_> = key.iter().map(String::as_str).collect();
    match key[..] {
        _ if value.is_null() => false,
        ["policy", "hold" | "withhold" | "signers"]
        | ["limits" | "budget", _]
        | ["kubernetes", "runtime_class"]
        | [
            "timeout" | "max_running" | "shadow_env" | "docker_runtime" | "guardrail_id"
            | "guardrail_version",
        ] => true,
        ["policy", "new_files"] => value == "deny",
        ["secrets", _, "pass"]
        | ["kubernetes", "network_policy_enforced"]
        | ["export_env" | "instructions" | "bring_setup"] => value == false,
        ["secrets", _, "secret"] => value == true,
        ["sandbox"] => value != "auto",
        ["vm", "accel"] => !matches!(value.as_str(), Some("tcg" | "TCG")),
        ["history"] => value == 0,
        ["snapshot_backend"] => value == "local",
        ["tester" | "reviewer"] => value.as_str().is_some_and(|model| model.trim().is_empty()),
        _ => false,
    }
}
