//! Asks a Bedrock guardrail about the text that a patch adds. It can only block.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bytes::Bytes;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::text;
use ftl_core::domain::verdict::{Finding, Level};
use ftl_core::trusted::gate::is_binary;
use ftl_core::trusted::known::KnownSecrets;
use ftl_services::aws::{Guardrail, Objection};

use crate::flow::context::Context;
use crate::flow::context::account::{aws, given};
use crate::flow::{Failure, Result};

/// The smallest quota of any region is 25 units of 1,000 characters, a request and a second.
const PIECE_BYTES: usize = 24_000;
/// The pieces of one file share this much, so that nothing hides on a seam.
const OVERLAP_BYTES: usize = 1000;
/// At that quota, this takes three minutes.
const MAX_BYTES: usize = 4 << 20;
const MAX_FINDINGS_IN_A_FILE: usize = 20;

/// The lines that one file gains, joined.
struct Added<'a> {
    path: &'a RepoPath,
    text: String,
    /// Of each of those lines, in the new file.
    numbers: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Piece<'a> {
    file: &'a Added<'a>,
    start: usize,
    text: &'a str,
}

/// Adds the guardrail's blocks for `changes`, in place of an earlier failure to ask it.
pub fn guard(
    context: &Context,
    known: &KnownSecrets,
    changes: &[Change],
    findings: &mut Vec<Finding>,
) {
    let Some(id) = given(&context.config.settings.guardrail_id) else {
        return;
    };
    findings.retain(|finding| finding.rule != RuleId::GUARDRAIL_ERROR);
    let guardrail = Guardrail {
        id: id.into(),
        version: given(&context.config.settings.guardrail_version)
            .unwrap_or("DRAFT")
            .to_ascii_uppercase(),
    };
    let files = added(changes, known);
    let ask = |text: &str| Ok(aws(context)?.apply_guardrail(&guardrail, text)?);
    let mut objections = BTreeMap::new();
    if let Err((path, failure)) = judge(&files, &ask, &mut objections) {
        let message = format!(
            "The guardrail could not check the patch, and approval asks it again: {}.",
            failure.message
        );
        findings.push(block(RuleId::GUARDRAIL_ERROR, path, None, message));
    }
    for (path, lines) in objections {
        for (line, kinds) in lines.into_iter().take(MAX_FINDINGS_IN_A_FILE) {
            let kinds = Vec::from_iter(kinds).join(", ");
            findings.push(block(
                RuleId::GUARDRAIL,
                path,
                line,
                format!("The guardrail objects to {kinds}."),
            ));
        }
    }
    findings.sort();
}

fn block(rule: RuleId, path: &RepoPath, line: Option<u32>, message: String) -> Finding {
    Finding {
        level: Level::Block,
        rule,
        path: Some(path.clone()),
        line,
        message,
    }
}

type Objections<'a> = BTreeMap<&'a RepoPath, BTreeMap<Option<u32>, BTreeSet<String>>>;

/// Small files share a request. Where it is refused, each is asked about alone, to name the right one.
fn judge<'a>(
    files: &'a [Added<'a>],
    ask: &dyn Fn(&str) -> Result<Vec<Objection>>,
    found: &mut Objections<'a>,
) -> std::result::Result<(), (&'a RepoPath, Failure)> {
    if files.iter().map(|file| file.text.len()).sum::<usize>() > MAX_BYTES
        && let Some(largest) = files.iter().max_by_key(|file| file.text.len())
    {
        return Err((
            largest.path,
            Failure::refused(
                "it adds more than the limit of 4 MiB of text; skip the largest files",
            ),
        ));
    }
    for batch in batches(files) {
        let ask = |text: &str| ask(text).map_err(|failure| (batch[0].file.path, failure));
        let together = ask(&Vec::from_iter(batch.iter().map(|piece| piece.text)).join("\n"))?;
        let mut is_placed = together.is_empty();
        if !is_placed && batch.len() > 1 {
            for piece in &batch {
                let own = ask(piece.text)?;
                is_placed |= !own.is_empty();
                piece.note(&own, found);
            }
        }
        if !is_placed {
            batch.iter().for_each(|piece| piece.note(&together, found));
        }
    }
    Ok(())
}

impl<'a> Piece<'a> {
    fn note(&self, objections: &[Objection], found: &mut Objections<'a>) {
        for Objection { kind, quote } in objections {
            let offset = quote.as_ref().and_then(|quote| self.text.find(quote));
            let index =
                offset.map(|offset| self.file.text[..self.start + offset].matches('\n').count());
            let line = index.and_then(|index| self.file.numbers.get(index).copied());
            let lines = found.entry(self.file.path).or_default();
            lines.entry(line).or_default().insert(kind.clone());
        }
    }
}

fn batches<'a>(files: &'a [Added<'a>]) -> Vec<Vec<Piece<'a>>> {
    let mut batches = Vec::<Vec<_>>::new();
    let mut room = 0;
    for file in files {
        let mut start = 0;
        loop {
            let end = file.text.floor_char_boundary(start + PIECE_BYTES);
            let text = &file.text[start..end];
            let piece = Piece { file, start, text };
            match batches.last_mut() {
                Some(batch) if text.len() < room => {
                    room -= text.len() + 1;
                    batch.push(piece);
                }
                _ => {
                    room = PIECE_BYTES - text.len();
                    batches.push(vec![piece]);
                }
            }
            if end == file.text.len() {
                break;
            }
            start = file.text.floor_char_boundary(end - OVERLAP_BYTES);
        }
    }
    batches
}

fn content(entry: &Option<Entry>) -> Option<&Bytes> {
    match entry {
        Some(Entry::File { content, .. } | Entry::Link { target: content })
            if !is_binary(content) =>
        {
            Some(content)
        }
        _ => None,
    }
}

/// As in the lint, a line is added if the new file has it more often than the old. Whole files are
/// masked first, since a secret may span lines of which only some are new.
fn added<'a>(changes: &'a [Change], known: &KnownSecrets) -> Vec<Added<'a>> {
    let deleted = changes.iter().filter(|change| change.new.is_none());
    let moved: HashSet<&[u8]> = deleted
        .filter_map(|change| Some(&content(&change.old)?[..]))
        .collect();
    let masked = |bytes: &Bytes| known.mask_known_values(&text::decode(bytes));
    let of_file = |change: &'a Change| {
        let new = masked(content(&change.new).filter(|new| !moved.contains(&new[..]))?);
        let old = content(&change.old).map(masked).unwrap_or_default();
        let mut existing = HashMap::<_, usize>::new();
        old.lines()
            .for_each(|line| *existing.entry(line).or_default() += 1);
        let mut text = String::new();
        let mut numbers = Vec::new();
        for (number, line) in (1..)
            .zip(new.lines())
            .filter(|(_, line)| !line.trim().is_empty())
        {
            match existing.get_mut(line) {
                Some(count @ 1..) => *count -= 1,
                _ => {
                    text.extend([line, "\n"]);
                    numbers.push(number);
                }
            }
        }
        let path = &change.path;
        (!text.is_empty()).then_some(Added {
            path,
            text,
            numbers,
        })
    };
    changes.iter().filter_map(of_file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(path: &str, old: Option<&str>, new: Option<&str>) -> Change {
        let file = |text: &str| Entry::File {
            content: text.to_owned().into(),
            executable: false,
        };
        Change {
            path: RepoPath::new(path).unwrap(),
            old: old.map(file),
            new: new.map(file),
        }
    }

    #[test]
    fn only_new_lines_are_sent_and_a_moved_file_has_none() {
        let changes = [
            change("edited", Some("a\r\nb\r\n"), Some("b\n\nc\na\nb\n")),
            change("from", Some("same\n"), None),
            change("to", None, Some("same\n")),
        ];
        let files = added(&changes, &KnownSecrets::default());
        let seen: Vec<_> = files
            .iter()
            .map(|file| (&*file.text, &*file.numbers))
            .collect();
        assert_eq!(seen, [("c\nb\n", &[3, 5][..])]);
    }

    #[test]
    fn a_word_is_found_on_either_side_of_a_seam_and_no_request_is_too_long() {
        let ask = |text: &str| {
            assert!(text.len() <= PIECE_BYTES);
            let quote = Some("FORBIDDEN".into());
            let objection = Objection {
                kind: "it".into(),
                quote,
            };
            Ok(Vec::from_iter(
                text.contains("FORBIDDEN").then_some(objection),
            ))
        };
        for before in PIECE_BYTES / 2 - 8..PIECE_BYTES / 2 + 2 {
            let long = format!(
                "x\n{}FORBIDDEN{}",
                "é".repeat(before),
                "é".repeat(PIECE_BYTES)
            );
            let changes = [
                change("a", None, Some("fine")),
                change("b", None, Some(&long)),
                change("c", None, Some("fine too")),
            ];
            let files = added(&changes, &KnownSecrets::default());
            let mut found = Objections::new();
            judge(&files, &ask, &mut found).unwrap();
            let expected = [(&changes[1].path, [(Some(2), ["it".into()].into())].into())];
            assert_eq!(found, expected.into());
        }
    }

    #[test]
    fn too_much_text_is_refused_without_asking() {
        let changes = [change("big", None, Some(&"x".repeat(MAX_BYTES)))];
        let files = added(&changes, &KnownSecrets::default());
        let (_, failure) = judge(&files, &|_| unreachable!(), &mut Objections::new()).unwrap_err();
        assert!(failure.message.contains("4 MiB"));
    }
}
