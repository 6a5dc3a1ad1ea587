//! Reads contacts from vCard 2.1, 3.0 and 4.0 files, as phones and mail programs export them.

use calcard::vcard::{VCard, VCardProperty};
use calcard::{Entry, Parser};

use super::contacts::{Contact, is_mail_address};
use super::inert;

/// The contacts read from a vCard file.
#[derive(Default)]
pub struct Cards {
    pub contacts: Vec<Contact>,
    /// One message for each card or address that was skipped, with the reason.
    pub warnings: Vec<String>,
}

pub fn read(text: &str) -> Result<Cards, String> {
    let mut parser = Parser::new(text.trim()).strict();
    let mut cards = Cards::default();
    for number in 1.. {
        match parser.entry() {
            Entry::VCard(card) => cards.add(&card).map_err(|e| format!("card {number} {e}"))?,
            Entry::Eof if number == 1 => return Err("it has no BEGIN:VCARD".into()),
            Entry::Eof => break,
            Entry::InvalidLine(line) if line.trim().is_empty() => {}
            Entry::InvalidLine(line) => {
                let start: String = line.trim().chars().take(40).collect();
                return Err(format!(
                    "at card {number}, `{start}` is not a line of a vCard"
                ));
            }
            Entry::UnterminatedComponent(_) => {
                return Err(format!("card {number} has no END:VCARD"));
            }
            _ => return Err(format!("entry {number} is not a vCard")),
        }
    }
    Ok(cards)
}

impl Cards {
    fn add(&mut self, card: &VCard) -> Result<(), &'static str> {
        let emails = values(card, VCardProperty::Email, "mailto:");
        let phones = values(card, VCardProperty::Tel, "tel:");
        let name = values(card, VCardProperty::Fn, "")
            .into_iter()
            .next()
            .or_else(|| structured_name(card))
            .or_else(|| values(card, VCardProperty::Org, "").into_iter().next())
            .or_else(|| emails.iter().chain(&phones).next().cloned())
            .unwrap_or_else(|| "an empty card".into());
        if name.contains(char::REPLACEMENT_CHARACTER) {
            return Err("is not in UTF-8; export or save the file as UTF-8");
        }
        let (email, bad): (Vec<_>, _) = emails.into_iter().partition(|text| is_mail_address(text));
        for text in bad {
            self.warnings.push(format!(
                "passed over `{text}` of {name}: not a mail address"
            ));
        }
        if email.is_empty() && phones.is_empty() {
            self.warnings
                .push(format!("passed over {name}: no mail address or number"));
            return Ok(());
        }
        self.contacts.push(Contact {
            name,
            email,
            phone: (!phones.is_empty()).then(|| phones.join(", ")),
            ..Contact::default()
        });
        Ok(())
    }
}

/// Returns the first value of each `property` line. Strips `scheme`, such as `mailto:`, which vCard
/// 4.0 may put before a value.
fn values(card: &VCard, property: VCardProperty, scheme: &str) -> Vec<String> {
    let entries = card.entries.iter().filter(|entry| entry.name == property);
    entries
        .filter_map(|entry| entry.values.first()?.as_text())
        .map(|text| inert::line(text.trim().strip_prefix(scheme).unwrap_or(text)))
        .filter(|text| !text.is_empty())
        .collect()
}

/// Builds a name from the `N` property, which lists the family, given and middle names in that
/// order.
fn structured_name(card: &VCard) -> Option<String> {
    let parts = &card.property(&VCardProperty::N)?.values;
    let part = |index: usize| parts.get(index).and_then(|part| part.as_text());
    let words: Vec<_> = [1, 2, 0].into_iter().filter_map(part).collect();
    Some(inert::line(&words.join(" "))).filter(|name| !name.is_empty())
}
