//! Chooses another small model when a provider no longer has FTL's default.

use std::cmp::Reverse;

use super::{ModelError, ModelName};

/// The words that makers put in the names of their small models, the most capable first.
const SMALL_WORDS: [&str; 6] = ["haiku", "luna", "mini", "flash", "nano", "lite"];
/// How servers say that a model is unknown, when they do not use the status 404.
const UNKNOWN_MODEL: [&str; 4] = [
    "does not exist",
    "not a valid model",
    "invalid model name",
    "has been deprecated",
];
/// How Bedrock says it, without naming the model.
const UNKNOWN_TO_BEDROCK: [&str; 2] = ["end of its life", "model identifier is invalid"];

/// Whether `error` says that `model` does not exist. A 404 for a wrong address does not name it.
pub(super) fn is_gone(model: &ModelName, error: &ModelError) -> bool {
    let Some((status, detail)) = error.rejection() else {
        return false;
    };
    let detail = detail.to_ascii_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| detail.contains(phrase));
    let is_unknown = matches!(status, 404 | 410) || (status == 400 && mentions(&UNKNOWN_MODEL));
    (is_unknown && detail.contains(&model.id)) || mentions(&UNKNOWN_TO_BEDROCK)
}

/// Picks the newest small model in `listed`. It must be of the same family as `gone`, so that the
/// code goes to the same maker and, on Bedrock, to the same regions.
pub(super) fn choose(gone: &ModelName, listed: &[String]) -> Option<ModelName> {
    let family = gone.id.split_inclusive('-').next()?;
    let candidates = listed.iter().filter_map(|id| {
        let rest = id.strip_prefix(family).filter(|_| !gone.is_same_as(id))?;
        let order = (version(rest), Reverse(size(rest)?), Reverse(id.len()));
        // The list is the server's text, so a name from it gets the same checks as any other.
        let name = format!("{}/{id}", gone.provider.facts().prefix);
        Some((order, name.parse::<ModelName>().ok()?))
    });
    let best = candidates.max_by(|(one, _), (other, _)| one.cmp(other));
    best.map(|(_, name)| name)
}

/// Returns a small model's place in `SMALL_WORDS`. Returns None for a large model, and for one with
/// any other word in its name, such as `audio` or `preview`.
fn size(name: &str) -> Option<usize> {
    let is_version = |word: &str| {
        let number = word.trim_start_matches('v').trim_end_matches('o');
        word == "latest" || number.chars().all(|c| c.is_ascii_digit())
    };
    let words = name.split(['-', '.', ':']).filter(|word| !is_version(word));
    let places = words.map(|word| SMALL_WORDS.iter().position(|small| *small == word));
    places.collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// Returns the numbers in a name, up to its release date.
fn version(name: &str) -> Vec<u8> {
    let name = name.split("-v").next().unwrap_or_default();
    name.split(|c: char| !c.is_ascii_digit())
        .filter(|number| !number.is_empty())
        .take_while(|number| number.len() <= 2)
        .filter_map(|number| number.parse().ok())
        .collect()
}
