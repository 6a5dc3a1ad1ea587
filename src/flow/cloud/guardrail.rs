//! Asks a Bedrock guardrail about the text that a patch adds. The guardrail can block a patch, but
//! cannot let anything through the gate.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::text;
use ftl_core::domain::verdict::{Finding, Level};
use ftl_core::runtime;
use ftl_core::trusted::gate::is_binary;
use ftl_core::trusted::known::KnownSecrets;
use ftl_services::aws::{Guardrail, Objection};

use super::pace::{Pace, SMALLEST_QUOTA};
use crate::flow::context::Context;
use crate::flow::context::account::{aws, non_empty_setting};
use crate::flow::interrupt::InterruptListener;
use crate::flow::{Failure, Result};

/// The size limit for one request. The smallest quota of any region is 25 units of 1,000
/// characters, both per request and per second.
const PIECE_BYTES: usize = 24_000;
/// Consecutive pieces of a file overlap by this much, so that a match on the boundary is not
/// missed.
const OVERLAP_BYTES: usize = 1000;
/// The limit on all the added text. At the smallest quota, checking this much takes three minutes.
const MAX_BYTES: usize = 4 << 20;
const MAX_FINDINGS_IN_A_FILE: usize = 20;
/// Holds the account's quota for ApplyGuardrail, in text units a second.
const QUOTA_VARIABLE: &str = "FTL_GUARDRAIL_QUOTA";

/// The lines that a patch adds to one file, joined into one text.
struct AddedText<'a> {
    path: &'a RepoPath,
    text: String,
    /// The number in the new file of each line of `text`.
    line_numbers: Vec<u32>,
}

/// A part of one file's added text that fits in a request.
#[derive(Clone, Copy)]
struct Piece<'a> {
    file: &'a AddedText<'a>,
    /// The offset of `text` in `file.text`.
    start: usize,
    text: &'a str,
}

/// Adds a blocking finding for each of the guardrail's objections to `changes`, or for a failure to
/// ask it. Removes the finding of any earlier failure. Does nothing if no guardrail is set.
pub fn check_with_guardrail(
    context: &Context,
    known: &KnownSecrets,
    changes: &[Change],
    findings: &mut Vec<Finding>,
) {
    let Some(id) = non_empty_setting(&context.config.settings.guardrail_id) else {
        return;
    };
    findings.retain(|finding| finding.rule != RuleId::GUARDRAIL_ERROR);
    let guardrail = Guardrail {
        id: id.into(),
        version: non_empty_setting(&context.config.settings.guardrail_version)
            .unwrap_or("DRAFT")
            .to_ascii_uppercase(),
    };
    let files = added_text(changes, known);
    let mut pace = Pace::default();
    let mut interrupts = None;
    let mut ask = |text: &str| {
        let pause = pace.pause_before(text.len(), quota(context)?);
        wait(context, &mut interrupts, pause)?;
        let objections = aws(context)?.apply_guardrail(&guardrail, text)?;
        // Once signals are caught, one that came during the call would otherwise be lost.
        if interrupts.is_some() {
            wait(context, &mut interrupts, Duration::from_millis(1))?;
        }
        Ok(objections)
    };
    let mut objections = BTreeMap::new();
    if let Err((path, failure)) = collect_objections(&files, &mut ask, &mut objections) {
        let message = format!(
            "The guardrail could not check the patch, and will be asked again when you approve: {}.",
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

fn quota(context: &Context) -> Result<u32> {
    let text = context.environment.get(QUOTA_VARIABLE);
    let text = text.map_or("", |text| text.trim());
    match text.parse() {
        _ if text.is_empty() => Ok(SMALLEST_QUOTA),
        Ok(units @ 1..) => Ok(units),
        _ => Err(Failure::usage(format!(
            "{QUOTA_VARIABLE} must be a number of text units a second, such as {SMALLEST_QUOTA}"
        ))),
    }
}

/// Waits for `pause`, unless interrupted. The first real wait fills in `interrupts`, so that an
/// interrupt between two waits is not lost.
fn wait(
    context: &Context,
    interrupts: &mut Option<InterruptListener>,
    pause: Duration,
) -> Result<()> {
    if pause.is_zero() {
        return Ok(());
    }
    let interrupts = match interrupts {
        Some(listener) => listener,
        None => interrupts.insert(InterruptListener::catch(&context.stop).doing("handle signals")?),
    };
    let interrupt = async { tokio::time::timeout(pause, interrupts.next()).await };
    match runtime::block_on(interrupt).doing("start the async runtime")? {
        Ok(_) => Err(Failure::interrupted()),
        Err(_) => Ok(()),
    }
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

/// The kinds of objection, by file and then by line. The line is None if it is not known.
type Objections<'a> = BTreeMap<&'a RepoPath, BTreeMap<Option<u32>, BTreeSet<String>>>;

/// Asks about all of `files`, and adds the objections to `found`. Small files share a request. If
/// the guardrail objects to a shared request, each file is sent alone to find the one at fault.
fn collect_objections<'a>(
    files: &'a [AddedText<'a>],
    ask: &mut dyn FnMut(&str) -> Result<Vec<Objection>>,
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
        let mut ask = |text: &str| ask(text).map_err(|failure| (batch[0].file.path, failure));
        let joined = Vec::from_iter(batch.iter().map(|piece| piece.text)).join("\n");
        let batch_objections = ask(&joined)?;
        let mut is_attributed = batch_objections.is_empty();
        if !is_attributed && batch.len() > 1 {
            for piece in &batch {
                let piece_objections = ask(piece.text)?;
                is_attributed |= !piece_objections.is_empty();
                piece.record(&piece_objections, found);
            }
        }
        // Objections that were not traced to one piece count against the whole batch.
        if !is_attributed {
            batch
                .iter()
                .for_each(|piece| piece.record(&batch_objections, found));
        }
    }
    Ok(())
}

impl<'a> Piece<'a> {
    /// Adds `objections` to `found`, each at the line of its quote if the quote is in this piece.
    fn record(&self, objections: &[Objection], found: &mut Objections<'a>) {
        for Objection { kind, quote } in objections {
            let line = quote.as_ref().and_then(|quote| self.line_of(quote));
            let lines = found.entry(self.file.path).or_default();
            lines.entry(line).or_default().insert(kind.clone());
        }
    }

    /// Returns the line of the new file at which `quote` first occurs in this piece.
    fn line_of(&self, quote: &str) -> Option<u32> {
        let offset = self.start + self.text.find(quote)?;
        let index = self.file.text[..offset].matches('\n').count();
        self.file.line_numbers.get(index).copied()
    }
}

/// Splits `files` into pieces, and groups those into batches that each fit in one request.
fn batches<'a>(files: &'a [AddedText<'a>]) -> Vec<Vec<Piece<'a>>> {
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

/// Returns the content of a text file or the target of a link. Returns None for anything else.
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

/// Finds the lines that `changes` add, with known secrets masked. As in the credential lint, a line
/// is added if the new file has it more often than the old. Whole files are masked first, since a
/// secret may span several lines of which only some are new.
fn added_text<'a>(changes: &'a [Change], known: &KnownSecrets) -> Vec<AddedText<'a>> {
    let deleted = changes.iter().filter(|change| change.new.is_none());
    let moved: HashSet<&[u8]> = deleted
        .filter_map(|change| Some(&content(&change.old)?[..]))
        .collect();
    let masked = |bytes: &Bytes| known.mask_known_values(&text::decode(bytes));
    let of_file = |change: &'a Change| {
        let new = masked(content(&change.new).filter(|new| !moved.contains(&new[..]))?);
        let old = content(&change.old).map(masked).unwrap_or_default();
        let mut existing = HashMap::<_, usize>::new();
        for line in old.lines() {
            *existing.entry(line).or_default() += 1;
        }
        let mut text = String::new();
        let mut line_numbers = Vec::new();
        for (number, line) in (1..)
            .zip(new.lines())
            .filter(|(_, line)| !line.trim().is_empty())
        {
            match existing.get_mut(line) {
                Some(count @ 1..) => *count -= 1,
                _ => {
                    text.extend([line, "\n"]);
                    line_numbers.push(number);
                }
            }
        }
        let path = &change.path;
        (!text.is_empty()).then_some(AddedText {
            path,
            text,
            line_numbers,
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
        let files = added_text(&changes, &KnownSecrets::default());
        let seen: Vec<_> = files
            .iter()
            .map(|file| (&*file.text, &*file.line_numbers))
            .collect();
        assert_eq!(seen, [("c\nb\n", &[3, 5][..])]);
    }

    #[test]
    fn a_word_is_found_across_a_piece_boundary_and_no_request_is_too_long() {
        let mut ask = |text: &str| {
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
            let files = added_text(&changes, &KnownSecrets::default());
            let mut found = Objections::new();
            collect_objections(&files, &mut ask, &mut found).unwrap();
            let expected = [(&changes[1].path, [(Some(2), ["it".into()].into())].into())];
            assert_eq!(found, expected.into());
        }
    }

    #[test]
    fn too_much_text_is_refused_without_asking() {
        let changes = [change("big", None, Some(&"x".repeat(MAX_BYTES)))];
        let files = added_text(&changes, &KnownSecrets::default());
        let (_, failure) =
            collect_objections(&files, &mut |_| unreachable!(), &mut Objections::new())
                .unwrap_err();
        assert!(failure.message.contains("4 MiB"));
    }
}
