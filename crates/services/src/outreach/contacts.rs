//! The address book, `$FTL_HOME/world.yaml`, and finding the recipient that a name refers to.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer, Serialize};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use ftl_core::domain::plan::Medium;

const FORMAT_VERSION: u32 = 1;
/// How similar two words must be, from 0 to 1, for one to be suggested in place of the other.
const MIN_SIMILARITY: f64 = 0.75;

/// A person or a Slack channel in the address book.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contact {
    pub name: String,
    /// Other names for the contact. Only the user sets these, so they take priority over any other
    /// match.
    #[serde(
        default,
        deserialize_with = "one_or_more",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub aliases: Vec<String>,
    #[serde(
        default,
        deserialize_with = "one_or_more",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub email: Vec<String>,
    /// The ID of a Slack member or channel, or `#channel`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slack: Option<String>,
    /// The display name on Slack, which the member chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    /// Phone numbers, separated by commas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phone: Option<String>,
}

/// The address book, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AddressBook {
    version: u32,
    pub contacts: Vec<Contact>,
}

/// Where a message goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipient {
    /// The contact's name, or None if the user typed an address.
    pub name: Option<String>,
    pub address: String,
}

/// Why a name did not resolve to one address, with the recipients that it might mean.
#[derive(Debug, PartialEq)]
pub struct UnresolvedName {
    pub problem: String,
    pub candidates: Vec<Recipient>,
}

pub fn is_mail_address(text: &str) -> bool {
    text.parse::<lettre::Address>().is_ok()
}

/// Returns whether `text` is a `#channel` or a Slack ID. An ID must have a digit, which tells it
/// from a name in capitals.
fn is_slack_address(text: &str) -> bool {
    if let Some(channel) = text.strip_prefix('#') {
        let is_channel_character = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        return !channel.is_empty() && channel.chars().all(is_channel_character);
    }
    let is_id_character = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit();
    text.starts_with(['U', 'W', 'C', 'G', 'D'])
        && text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(is_id_character)
}

/// Splits a name into words for comparison, ignoring case, accents and surrounding punctuation.
fn words(name: &str) -> Vec<String> {
    let plain: String = name.nfkd().filter(|&c| !is_combining_mark(c)).collect();
    let words = plain.split(|c: char| c.is_whitespace() || c == ',');
    words
        .map(|word| {
            word.trim_matches(|c: char| !c.is_alphanumeric())
                .to_lowercase()
        })
        .filter(|word| !word.is_empty())
        .collect()
}

impl Contact {
    pub fn check(&self) -> Result<(), String> {
        let name = &self.name;
        if name.trim().is_empty() {
            return Err("a contact's name is empty".into());
        }
        if let Some(bad) = self.email.iter().find(|text| !is_mail_address(text)) {
            return Err(format!("`{bad}` of {name} is not a mail address"));
        }
        match self.slack.as_ref().filter(|text| !is_slack_address(text)) {
            Some(bad) => Err(format!(
                "`{bad}` of {name} is neither a Slack ID, such as U024BE7LH, nor a #channel"
            )),
            None => Ok(()),
        }
    }

    fn recipients(&self, medium: Medium) -> impl Iterator<Item = Recipient> {
        let addresses = match medium {
            Medium::Slack => self.slack.as_slice(),
            Medium::Mail => self.email.as_slice(),
        };
        addresses.iter().map(|address| Recipient {
            name: Some(self.name.clone()),
            address: address.clone(),
        })
    }

    fn phones(&self) -> impl Iterator<Item = &str> {
        self.phone
            .iter()
            .flat_map(|all| all.split(',').map(str::trim))
    }

    /// Returns the keys that identify this person: two contacts that share one are the same. A
    /// family may share a mail address or a phone, so those keys include the first name.
    fn identities(&self) -> Vec<String> {
        let first = words(&self.name).into_iter().next().unwrap_or_default();
        let emails = self.email.iter().map(|address| address.to_lowercase());
        let shared = emails.chain(self.phones().map(digits));
        let shared = shared.map(|address| format!("{first} {address}"));
        self.slack.iter().cloned().chain(shared).collect()
    }

    /// Adds the details of `other`. Nothing is lost, except that its Slack ID and handle replace
    /// this contact's.
    fn merge(&mut self, other: Self) {
        let mut phones: Vec<_> = self.phones().map(String::from).collect();
        extend_unique(&mut phones, other.phones().map(String::from), digits);
        self.phone = (!phones.is_empty()).then(|| phones.join(", "));
        extend_unique(&mut self.email, other.email, str::to_lowercase);
        extend_unique(&mut self.aliases, other.aliases, str::to_lowercase);
        self.slack = other.slack.or(self.slack.take());
        self.handle = other.handle.or(self.handle.take());
    }
}

fn digits(number: &str) -> String {
    number.chars().filter(char::is_ascii_digit).collect()
}

/// Appends each item of `more` whose `key` is not in `list` yet.
fn extend_unique(
    list: &mut Vec<String>,
    more: impl IntoIterator<Item = String>,
    key: fn(&str) -> String,
) {
    for item in more {
        if list.iter().all(|own| key(own) != key(&item)) {
            list.push(item);
        }
    }
}

impl AddressBook {
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<u32>,
        }
        // A large address book has more nodes than the parser's default budget allows. The caller
        // limits the file's size instead.
        let options = || serde_saphyr::options! { budget: None, with_snippet: false };
        let versioned = serde_saphyr::from_str_with_options(text, options());
        if versioned.is_ok_and(|file: Versioned| file.version > Some(FORMAT_VERSION)) {
            return Err("a newer FTL wrote it; upgrade this one".into());
        }
        let book: Option<Self> =
            serde_saphyr::from_str_with_options(text, options()).map_err(|e| e.to_string())?;
        let book = book.unwrap_or_default();
        book.contacts.iter().try_for_each(Contact::check)?;
        Ok(book)
    }

    pub fn render(&self) -> Result<String, String> {
        let book = Self {
            version: FORMAT_VERSION,
            contacts: self.contacts.clone(),
        };
        serde_saphyr::to_string(&book).map_err(|error| error.to_string())
    }

    /// Adds `contact`, or merges it into the existing contact of that name.
    pub fn add(&mut self, contact: Contact) -> Result<(), String> {
        contact.check()?;
        let name = words(&contact.name);
        let mut namesakes = Vec::from_iter(
            self.contacts
                .iter_mut()
                .filter(|own| words(&own.name) == name),
        );
        if namesakes.len() > 1 {
            let identities = contact.identities();
            namesakes.retain(|own| own.identities().iter().any(|id| identities.contains(id)));
            if namesakes.len() != 1 {
                let name = contact.name;
                return Err(format!(
                    "several contacts are named {name}; to pick one, also give one of its existing addresses"
                ));
            }
        }
        match namesakes.pop() {
            Some(own) => own.merge(contact),
            None => self.contacts.push(contact),
        }
        Ok(())
    }

    /// Adds `contacts`, merging those that share an identity with an existing one. A matching name
    /// is not enough, since two people may have the same name.
    pub fn import(&mut self, contacts: Vec<Contact>) {
        let mut index_by_identity = HashMap::new();
        for (index, own) in self.contacts.iter().enumerate() {
            index_by_identity.extend(own.identities().into_iter().map(|id| (id, index)));
        }
        for contact in contacts {
            let identities = contact.identities();
            let is_same = |index: &usize| match (&self.contacts[*index].slack, &contact.slack) {
                (Some(own), Some(other)) => own == other,
                _ => true,
            };
            let known = identities
                .iter()
                .filter_map(|id| index_by_identity.get(id).copied())
                .find(is_same);
            let index = known.unwrap_or_else(|| {
                self.contacts.push(Contact {
                    name: contact.name.clone(),
                    ..Contact::default()
                });
                self.contacts.len() - 1
            });
            self.contacts[index].merge(contact);
            index_by_identity.extend(identities.into_iter().map(|id| (id, index)));
        }
    }

    /// Finds the recipient for text that the user typed. Succeeds only if the text is an address,
    /// or names one contact who has one address.
    pub fn resolve(&self, medium: Medium, typed: &str) -> Result<Recipient, UnresolvedName> {
        let typed = typed.trim();
        let (is_address, kind) = match medium {
            Medium::Slack => (is_slack_address(typed), "Slack ID"),
            Medium::Mail => (is_mail_address(typed), "mail address"),
        };
        if is_address {
            return Ok(Recipient {
                name: None,
                address: typed.into(),
            });
        }
        let people = self.matching(typed);
        let recipients = |people: &[&Contact]| {
            Vec::from_iter(people.iter().flat_map(|person| person.recipients(medium)))
        };
        let mut candidates = recipients(&people);
        let problem = match (people.as_slice(), candidates.len()) {
            ([_], 1) => return Ok(candidates.remove(0)),
            ([person], 0) => format!("{} has no {kind} in the contacts", person.name),
            ([person], _) => format!("{} has more than one {kind}", person.name),
            ([], _) => {
                candidates = recipients(&self.resembling(typed));
                format!("no contact is called `{typed}`")
            }
            (several, _) => format!("{} contacts are called `{typed}`", several.len()),
        };
        Err(UnresolvedName {
            problem,
            candidates,
        })
    }

    /// Returns the contacts that have `typed` as an alias. If there are none, returns those whose
    /// name, handle or mail address matches.
    fn matching(&self, typed: &str) -> Vec<&Contact> {
        let wanted = words(typed);
        if wanted.is_empty() {
            return Vec::new();
        }
        let has_alias = |person: &&Contact| person.aliases.iter().any(|own| words(own) == wanted);
        let has_name = |person: &&Contact| {
            let name = words(&person.name);
            wanted.iter().all(|word| name.contains(word))
                || person
                    .handle
                    .iter()
                    .chain(&person.email)
                    .any(|own| words(own) == wanted)
        };
        let aliased = Vec::from_iter(self.contacts.iter().filter(has_alias));
        if !aliased.is_empty() {
            return aliased;
        }
        self.contacts.iter().filter(has_name).collect()
    }

    /// Returns the contacts whose name `typed` may be a misspelling of.
    fn resembling(&self, typed: &str) -> Vec<&Contact> {
        let wanted = words(typed);
        let is_like = |own: &String| {
            wanted
                .iter()
                .any(|word| strsim::normalized_damerau_levenshtein(own, word) >= MIN_SIMILARITY)
        };
        let resembles = |person: &&Contact| words(&person.name).iter().any(is_like);
        self.contacts.iter().filter(resembles).collect()
    }
}

impl std::fmt::Display for Recipient {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.name {
            Some(name) => write!(out, "{name} <{}>", self.address),
            None => out.write_str(&self.address),
        }
    }
}

/// Deserialises a list that may also be written as a single string.
fn one_or_more<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected text, or a list of texts")]
    enum Texts {
        One(Option<String>),
        More(Vec<String>),
    }
    Ok(match Texts::deserialize(input)? {
        Texts::One(text) => Vec::from_iter(text),
        Texts::More(texts) => texts,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOK: &str = "contacts:
- {name: Brian Smith, slack: U01, email: [bs@shop.test, brian@home.test], handle: brian}
- {name: Brian Jones, email: bj@shop.test, phone: +15550100}
- {name: Zoë Adams, slack: U03, aliases: boss}
- {name: Hugo Boss, slack: U04}
";

    #[test]
    fn a_name_resolves_only_if_it_means_one_address() {
        let book = AddressBook::parse(BOOK).unwrap();
        for (medium, typed, address) in [
            (Medium::Slack, "smith, BRIAN", "U01"),
            (Medium::Slack, "zoe", "U03"),
            (Medium::Slack, "Boss", "U03"),
            (Medium::Slack, "bs@shop.test", "U01"),
            (Medium::Slack, "#dev", "#dev"),
            (Medium::Mail, "Jones", "bj@shop.test"),
            (Medium::Mail, "new@shop.test", "new@shop.test"),
        ] {
            assert_eq!(book.resolve(medium, typed).unwrap().address, address);
        }
        for (medium, typed, problem, candidates) in [
            (Medium::Slack, "Brian", "2 contacts", 1),
            (Medium::Slack, "Jones", "has no Slack ID", 0),
            (Medium::Mail, "Smith", "more than one", 2),
            (Medium::Slack, "Smiht", "no contact", 1),
            (Medium::Slack, "CHRIS", "no contact", 0),
            (Medium::Slack, "?", "no contact", 0),
        ] {
            let doubt = book.resolve(medium, typed).unwrap_err();
            assert!(doubt.problem.contains(problem), "{doubt:?}");
            assert_eq!(doubt.candidates.len(), candidates, "{doubt:?}");
        }
    }

    #[test]
    fn an_import_joins_entries_by_address_and_never_by_name_alone() {
        let mut book = AddressBook::parse(BOOK).unwrap();
        let more = "contacts:
- {name: Brian K. Jones, email: BJ@shop.test, slack: U02}
- {name: Brian Smith, email: bs@shop.test, slack: U05}
- {name: Hugo Boss, email: hugo@else.test}
- {name: Ann Smith, email: brian@home.test}
";
        for _ in 0..2 {
            book.import(AddressBook::parse(more).unwrap().contacts);
            let ids = Vec::from_iter(
                book.contacts
                    .iter()
                    .map(|c| c.slack.as_deref().unwrap_or("-")),
            );
            assert_eq!(ids, ["U01", "U02", "U03", "U04", "U05", "-", "-"]);
        }
        assert_eq!(book.contacts[1].phone.as_deref(), Some("+15550100"));
        assert_eq!(
            AddressBook::parse(&book.render().unwrap())
                .unwrap()
                .contacts,
            book.contacts
        );
    }
}
