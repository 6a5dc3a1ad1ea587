//! Finds out whom each message is for, and asks the user if a name is unknown or ambiguous.

use ftl_core::domain::plan::Medium;

use crate::flow::plan::contacts::{self, AddressBook, Recipient, UnresolvedName};
use crate::flow::plan::journal::Journal;
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

const MAX_CANDIDATES: usize = 20;

/// Fills in the recipient of each message. Returns a failure for each name that stays unresolved.
pub fn resolve_all(journal: &mut Journal, is_interactive: bool) -> Result<Vec<Failure>> {
    let mut entries = journal.entries.iter();
    if entries.all(|entry| entry.step.action.addressee().is_none()) {
        return Ok(Vec::new());
    }
    let book = contacts::load()?;
    let mut failures = Vec::new();
    let mut resolved = Vec::<((Medium, String), Option<Recipient>)>::new();
    for entry in &mut journal.entries {
        let Some((medium, typed)) = entry.step.action.addressee() else {
            continue;
        };
        let key = (medium, typed.to_lowercase());
        if let Some((_, recipient)) = resolved.iter().find(|(known, _)| *known == key) {
            entry.recipient = recipient.clone();
            continue;
        }
        match resolve(&book, medium, typed, is_interactive && failures.is_empty())? {
            Ok(recipient) => entry.recipient = Some(recipient),
            Err(doubt) => failures.push(
                Failure::usage(doubt.problem)
                    .details(doubt.candidates.iter().take(MAX_CANDIDATES))
                    .hint("put a full name or an address in the goal, or see `ftl contacts add --help`"),
            ),
        }
        resolved.push((key, entry.recipient.clone()));
    }
    Ok(failures)
}

/// Looks up one name. If the user can be asked, it asks until the answer names one recipient or is
/// empty.
fn resolve(
    book: &AddressBook,
    medium: Medium,
    typed: &str,
    is_interactive: bool,
) -> Result<std::result::Result<Recipient, UnresolvedName>> {
    let (what, address) = match medium {
        Medium::Slack => ("Slack message", "a Slack ID or #channel"),
        Medium::Mail => ("mail", "an address"),
    };
    let mut answer = typed.to_owned();
    loop {
        let doubt = match book.resolve(medium, &answer) {
            Err(doubt) if is_interactive => doubt,
            other => return Ok(other),
        };
        ui::heading(&format!("The {what} to {typed}: {}", doubt.problem));
        let shown = &doubt.candidates[..doubt.candidates.len().min(MAX_CANDIDATES)];
        for (number, candidate) in (1..).zip(shown) {
            ui::detail(format!("{number}. {candidate}"));
        }
        let number = if shown.is_empty() { "" } else { "a number, " };
        let question = format!("Type {number}a full name, or {address} (nothing stops):");
        answer = match prompt::line(&question)? {
            Some(answer) if !answer.is_empty() => answer,
            _ => return Ok(Err(doubt)),
        };
        let index = answer
            .parse::<usize>()
            .ok()
            .and_then(|number| number.checked_sub(1));
        if let Some(chosen) = index.and_then(|index| shown.get(index)) {
            return Ok(Ok(chosen.clone()));
        }
    }
}
