//! Decides what is a secret, for text that enters a sandbox, leaves it, or is stored or sent.
//!
//! There are two ways to know. A value that FTL has been told of is searched for in each of its
//! `spellings`, both in the text and in the text with its escapes undone (`unescape`). Any other is
//! recognised by a provider's format (`formats`) or by the name that it is assigned to
//! (`assignments`, `names`, `values`). `KnownSecrets` puts the two together.

pub mod assignments;
pub mod blanks;
mod encoded;
mod formats;
pub mod names;
pub mod needles;
pub mod references;
pub mod spellings;
#[cfg(test)]
mod tests;
pub mod unescape;
pub mod values;

use std::ops::Range;

use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;

pub use self::formats::is_published;

/// Text that looks like a credential.
#[derive(Debug, PartialEq, Eq)]
pub struct Suspect {
    /// The id of the gate's rule for it.
    pub rule: RuleId,
    /// The variable or key that it is assigned to, if there is one.
    pub name: Option<String>,
    pub span: Range<usize>,
}

/// Whether `text` holds a credential in the format of a known service.
pub fn has_providers_format(text: &[u8]) -> bool {
    !formats::find(text).is_empty()
}

/// Finds each credential in `text`, those in a provider's format first. `file` is where the text is
/// from.
pub fn suspects(file: Option<&RepoPath>, text: &[u8]) -> Vec<Suspect> {
    let mut found = formats::find(text);
    found.extend(encoded::find(text));
    let assigned = assignments::find(file, text);
    // `assigned` is in the order of the text.
    for suspect in &mut found {
        let next = assigned.partition_point(|other| other.span.end <= suspect.span.start);
        let around = assigned
            .get(next)
            .filter(|other| other.span.start < suspect.span.end);
        suspect.name = around.and_then(|other| other.name.clone());
    }
    found.extend(assigned);
    found
}
