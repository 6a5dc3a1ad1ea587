//! Reads and writes `$FTL_HOME/credentials`. It has `NAME=VALUE` lines, and the first line for a
//! name wins.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};

use super::{AwsKeys, SecretsError, has_token, issuers};
use crate::domain::provider::{
    ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN, SUBSCRIPTION_TOKEN_PREFIX,
};
use crate::domain::text;

const FILE_NAME: &str = "credentials";

/// The values that the user has saved with `ftl auth`, by name.
#[derive(Default)]
pub struct Credentials(BTreeMap<String, SecretString>);

/// Returns the variable that `value` belongs in. That is `name`, unless a Claude subscription's
/// token was given as an API key.
pub fn variable_for_key<'a>(name: &'a str, value: &str) -> &'a str {
    if name == ANTHROPIC_API_KEY && value.trim().starts_with(SUBSCRIPTION_TOKEN_PREFIX) {
        CLAUDE_CODE_OAUTH_TOKEN
    } else {
        name
    }
}

impl Credentials {
    pub fn load(home: &Path) -> Result<Self, SecretsError> {
        let path = home.join(FILE_NAME);
        let content = match read(&path) {
            Ok(content) => content,
            Err(cause) => return Err(SecretsError::CredentialsFile { path, cause }),
        };
        let mut values = BTreeMap::new();
        for (line, text) in (1..).zip(content.lines().map(str::trim)) {
            if text.is_empty() || text.starts_with('#') {
                continue;
            }
            let Some((name, value)) = split(text).filter(|(name, _)| is_name(name)) else {
                return Err(SecretsError::CredentialsLine { path, line });
            };
            let Some(value) = unquoted(value) else {
                return Err(SecretsError::CredentialsLine { path, line });
            };
            values.entry(name.into()).or_insert_with(|| value.into());
        }
        Ok(Self(values))
    }

    /// Checks that `name` is a variable's name and so is safe to show. People sometimes paste the
    /// secret in its place.
    pub fn check_name(name: &str) -> Result<(), SecretsError> {
        let name = name.trim();
        let is_conventional = name.contains('_') && !name.contains(char::is_lowercase);
        if issuers::prefix(name).is_some() || (has_token(name) && !is_conventional) {
            Err(SecretsError::SecretAsName)
        } else if is_name(name) {
            Ok(())
        } else {
            Err(SecretsError::BadName)
        }
    }

    pub fn save(home: &Path, name: &str, value: &str) -> Result<(), SecretsError> {
        let name = name.trim();
        let value = value.trim();
        Self::check_name(name)?;
        if value.is_empty() || value.contains(['\n', '\r', '\0']) {
            return Err(SecretsError::BadValue { name: name.into() });
        }
        let spellings = [value.into(), format!("'{value}'"), format!("\"{value}\"")];
        let written = spellings.iter().find(|text| unquoted(text) == Some(value));
        let written = written.ok_or_else(|| SecretsError::BadValue { name: name.into() })?;
        rewrite(home, name, written).map_err(|cause| SecretsError::CredentialsFile {
            path: home.join(FILE_NAME),
            cause,
        })
    }

    pub fn aws_keys(&self) -> Option<AwsKeys> {
        AwsKeys::find(|name| self.get(name))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(ExposeSecret::expose_secret)
            .filter(|value| !value.is_empty())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.expose_secret()))
    }
}

/// Replaces or adds the line for `name`, and keeps the file's other lines.
fn rewrite(home: &Path, name: &str, written: &str) -> io::Result<()> {
    fs::create_dir_all(home)?;
    fs::set_permissions(home, Permissions::from_mode(0o700))?;
    // Two saves at once would each drop the other's line.
    let folder = File::open(home)?;
    folder.lock()?;

    let path = home.join(FILE_NAME);
    let mut new_line = Some(format!("{name}={written}\n"));
    let mut content = String::new();
    for line in read(&path)?.lines() {
        if split(line).is_some_and(|(own, _)| own == name) {
            content.extend(new_line.take());
        } else {
            content.extend([line, "\n"]);
        }
    }
    content.extend(new_line);

    // A temporary file has mode 600 from its first byte.
    let mut file = tempfile::NamedTempFile::new_in(home)?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn read(path: &Path) -> io::Result<String> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        bytes => Ok(text::decode(&bytes?)
            .replace("\r\n", "\n")
            .replace('\r', "\n")),
    }
}

fn split(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim();
    let name = name.strip_prefix("export ").unwrap_or(name);
    Some((name.trim_start(), value.trim()))
}

/// Returns a value without its quotes and its comment, or None if a quote is never closed. Nothing
/// within the quotes is an escape.
fn unquoted(written: &str) -> Option<&str> {
    let Some(quote) = written
        .chars()
        .next()
        .filter(|first| "\"'".contains(*first))
    else {
        let mut signs = written.match_indices('#').map(|(at, _)| at);
        let comment = signs.find(|&at| written[..at].ends_with([' ', '\t']));
        return Some(written[..comment.unwrap_or(written.len())].trim_end());
    };
    let inner = &written[1..];
    let is_end = |&at: &usize| {
        let after = inner[at + 1..].trim_start();
        after.is_empty() || after.starts_with('#')
    };
    let end = inner.match_indices(quote).map(|(at, _)| at).find(is_end)?;
    Some(&inner[..end])
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
