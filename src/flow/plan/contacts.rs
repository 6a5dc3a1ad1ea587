//! Loads, edits and imports into the address book. None of this needs a project.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ftl_core::domain::text;
use ftl_core::trusted::secrets::{Credential, Credentials};
use ftl_services::http::Http;
use ftl_services::outreach::api::Access;
use ftl_services::outreach::slack::Slack;
use ftl_services::outreach::vcard::{self, Cards};

use super::tools::{SLACK_TOKENS, require_credential};
use super::{private_folder, storage_failure, write_atomically};
use crate::config::Config;
use crate::config::home::Home;
use crate::flow::{Failure, Result};

pub use ftl_services::outreach::contacts::{AddressBook, Contact, Recipient, UnresolvedName};

const FILE_NAME: &str = "world.yaml";
const MAX_BOOK_MIB: u64 = 16;
/// The size limit for a vCard file, which is high because cards can hold photos.
const MAX_CARDS_MIB: u64 = 256;

/// What an edit did to the address book.
pub struct ContactChanges {
    pub added: usize,
    pub updated: usize,
    /// Where the old file was saved, if rewriting it lost the user's comments or layout.
    pub backup: Option<PathBuf>,
}

/// Reads a text file of limited size, and normalises its line endings and no-break spaces.
fn read(path: &Path, limit_mib: u64) -> io::Result<String> {
    let file = File::open(path)?;
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    if file.metadata()?.len() > limit
        || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit
    {
        return Err(io::Error::other(format!(
            "it is over the limit of {limit_mib} MiB"
        )));
    }
    Ok(text::decode(&bytes)
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace('\u{a0}', " "))
}

/// Returns the address book and the text of its file. A missing file is an empty book.
fn read_book(path: &Path) -> Result<(AddressBook, String)> {
    let text = match read(path, MAX_BOOK_MIB) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        other => other.map_err(storage_failure(path))?,
    };
    let book = if text.contains(char::REPLACEMENT_CHARACTER) {
        Err("it is not in UTF-8".into())
    } else {
        AddressBook::parse(&text)
    };
    let book = book.map_err(|problem| {
        Failure::usage(format!("cannot read {}: {problem}", path.display()))
            .hint("correct that file, then run the command again")
    })?;
    Ok((book, text))
}

pub fn load() -> Result<AddressBook> {
    let path = Home::locate()?.path().join(FILE_NAME);
    let (book, _text) = read_book(&path)?;
    Ok(book)
}

pub fn add(contact: Contact) -> Result<ContactChanges> {
    edit_book(|book| book.add(contact).map_err(Failure::usage))
}

pub fn import(contacts: Vec<Contact>) -> Result<ContactChanges> {
    edit_book(|book| {
        book.import(contacts);
        Ok(())
    })
}

/// Applies `edit` to the address book, and saves the book if it changed.
fn edit_book(edit: impl FnOnce(&mut AddressBook) -> Result<()>) -> Result<ContactChanges> {
    let home = Home::locate()?;
    let path = home.path().join(FILE_NAME);
    let failed = storage_failure(&path);
    // Without the lock, one of two concurrent edits would be lost.
    let folder = private_folder(home.path()).map_err(&failed)?;
    folder.lock().map_err(&failed)?;

    let (before, old_text) = read_book(&path)?;
    let mut book = before.clone();
    edit(&mut book)?;
    let pairs = before.contacts.iter().zip(&book.contacts);
    let mut changed = ContactChanges {
        added: book.contacts.len() - before.contacts.len(),
        updated: pairs.filter(|(old, new)| old != new).count(),
        backup: None,
    };
    if book == before {
        return Ok(changed);
    }
    let text = book.render().map_err(Failure::refused)?;
    // Never save a file that cannot be read back, since that would make every contact unusable.
    AddressBook::parse(&text).map_err(Failure::refused)?;
    if text.len() as u64 > MAX_BOOK_MIB << 20 {
        let problem = format!("{FILE_NAME} would be over the limit of {MAX_BOOK_MIB} MiB");
        return Err(Failure::refused(problem));
    }
    if !old_text.trim().is_empty() && before.render().as_ref() != Ok(&old_text) {
        let backup = path.with_extension("yaml.bak");
        write_atomically(&backup, old_text.as_bytes()).map_err(&failed)?;
        changed.backup = Some(backup);
    }
    // The file may be a link into the user's dotfiles, so replace the link's target.
    let real = path.canonicalize().unwrap_or_else(|_| path.clone());
    write_atomically(&real, text.as_bytes()).map_err(&failed)?;
    Ok(changed)
}

pub fn read_cards(path: &Path) -> Result<Cards> {
    let text = read(path, MAX_CARDS_MIB).map_err(|error| error.to_string());
    text.and_then(|text| vcard::read(&text)).map_err(|problem| {
        Failure::usage(format!("cannot import {}: {problem}", path.display()))
            .hint("give a vCard file (.vcf), or the word `slack`")
    })
}

/// Fetches the members of the Slack workspace. `config` is None outside a project.
pub fn slack_members(config: Option<&Config>, notify: fn(String)) -> Result<Vec<Contact>> {
    let saved = Credentials::load(Home::locate()?.path())?;
    let exported = |name: &str| std::env::var(name).ok();
    let pairs = SLACK_TOKENS.map(|name| Some((name.to_owned(), exported(name)?)));
    let environment = BTreeMap::from_iter(pairs.into_iter().flatten());
    let http = config.map(|config| Http::new(&config.settings.network, &config.extra_ca));
    let slack = Slack::new(Access {
        http: http.unwrap_or_default(),
        endpoint: exported("SLACK_API_URL"),
        token: require_credential(&SLACK_TOKENS, |name| {
            Ok(Credential::find(name, &environment, &saved))
        })?,
        notify,
    })?;
    Ok(slack.members()?)
}
