//! Finds out whom each message is for, asking wherever the address book leaves a doubt.

use ftl_core::domain::plan::Medium;

use crate::flow::plan::contacts::{self, Book, Doubt, Recipient};
use crate::flow::plan::journal::Journal;
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

const MAX_CANDIDATES: usize = 20;

/// Returns a failure for each name that stays in doubt.
pub fn settle(journal: &mut Journal, asks: bool) -> Result<Vec<Failure>> {
    let mut entries = journal.entries.iter();
    if entries.all(|entry| entry.step.action.addressee().is_none()) {
        return Ok(Vec::new());
    }
    let book = contacts::load()?;
    let mut failures = Vec::new();
    let mut settled = Vec::<((Medium, String), Option<Recipient>)>::new();
    for entry in &mut journal.entries {
        let Some((medium, typed)) = entry.step.action.addressee() else {
            continue;
        };
        let key = (medium, typed.to_lowercase());
        if let Some((_, recipient)) = settled.iter().find(|(known, _)| *known == key) {
            entry.recipient = recipient.clone();
            continue;
        }
        match resolve(&book, medium, typed, asks && failures.is_empty())? {
            Ok(recipient) => entry.recipient = Some(recipient),
            Err(doubt) => failures.push(
                Failure::usage(doubt.problem)
                    .details(doubt.candidates.iter().take(MAX_CANDIDATES))
                    .hint("put a full name or an address in the goal, or see `ftl contacts add --help`"),
            ),
        }
        settled.push((key, entry.recipient.clone()));
    }
    Ok(failures)
}

fn resolve(
    book: &Book,
    medium: Medium,
    typed: &str,
    asks: bool,
) -> Result<std::result::Result<Recipient, Doubt>> {
    let (what, address) = match medium {
        Medium::Slack => ("Slack message", "a Slack ID or #channel"),
        Medium::Mail => ("mail", "an address"),
    };
    let mut answer = typed.to_owned();
    loop {
        let doubt = match book.resolve(medium, &answer) {
            Err(doubt) if asks => doubt,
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
        let place = answer
            .parse::<usize>()
            .ok()
            .and_then(|number| number.checked_sub(1));
        if let Some(chosen) = place.and_then(|place| shown.get(place)) {
            return Ok(Ok(chosen.clone()));
        }
    }
}
