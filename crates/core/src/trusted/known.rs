//! Recognises this project's secrets in bytes, without ever handing one out.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::detector::needles::{Match, Needles};
use super::detector::spellings::{Encoding, is_base64_digit, spellings};
use super::detector::unescape::{MAX_GROWTH, find_in_any_reading};
use super::detector::{self, Suspect, values};
use crate::domain::path::RepoPath;
use crate::domain::text;

/// The shortest value that is searched for, unless it looks like a real password. A shorter one
/// turns up in ordinary text by chance.
pub const MIN_KNOWN_LENGTH: usize = 16;
pub const SHADOW_PREFIX: &str = "ftl_shadow_";
/// A mask has a shadow's format, so the gate blocks one that an agent copies.
pub const MASK_PREFIX: &str = "ftl_shadow_masked_";
pub const MASK_LENGTH: usize = MASK_PREFIX.len() + 16;
/// Changes when the detector finds more than it did, which retires the results of earlier searches.
const SEARCH_VERSION: &str = "2";

/// Whether a known value is a real secret or its shadow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KnownValueKind {
    Real,
    Shadow,
}

/// A place where a text holds a known value, in any encoding.
#[derive(Debug, PartialEq, Eq)]
pub struct Sighting<'a> {
    /// The variable that the value belongs to.
    pub name: &'a str,
    pub kind: KnownValueKind,
    pub span: Range<usize>,
}

/// A part of a text that must stay on the host.
#[derive(Debug, PartialEq, Eq)]
pub struct SecretPart {
    /// The variable that it belongs to or is assigned to, if there is one.
    pub name: Option<String>,
    pub span: Range<usize>,
}

/// A value that the credential lint has found in one of the user's files.
pub struct GuessedSecret {
    pub name: Option<String>,
    pub value: Vec<u8>,
}

/// The values that FTL has been told of, and what the user has said is no secret. Clones are cheap.
#[derive(Clone, Default)]
pub struct KnownSecrets {
    reals: Arc<Search>,
    shadows: Arc<Search>,
    /// Values that only look like secrets. They are masked like real values, but the gate does not
    /// search for them.
    guesses: Arc<Search>,
    plain: Arc<NotSecrets>,
    digest: String,
}

/// Finds a set of named values in any of their spellings.
#[derive(Default)]
struct Search {
    spellings: Needles,
    /// For each spelling, the position of its variable in `names`, and how it is encoded.
    owners: Vec<(usize, Encoding)>,
    names: Vec<String>,
}

impl Search {
    fn new<'a>(values: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut search = Self::default();
        let mut patterns = Vec::new();
        for (name, value) in values.filter(|(_, value)| is_distinctive(value)) {
            // The gate knows an ordinary shadow by its format, in any encoding.
            let spellings = if value.starts_with(SHADOW_PREFIX.as_bytes()) {
                vec![(Encoding::Text, value.to_vec())]
            } else {
                spellings(value)
            };
            for (encoding, spelling) in spellings {
                search.owners.push((search.names.len(), encoding));
                patterns.push(spelling);
            }
            search.names.push(name.to_owned());
        }
        search.spellings = Needles::new(patterns);
        search
    }

    fn find(&self, text: &[u8], kind: KnownValueKind) -> Vec<Sighting<'_>> {
        let sighting = |found: Match| {
            let (variable, encoding) = self.owners[found.value];
            let span = match encoding {
                Encoding::Base64 { .. } => with_base64_edges(text, found.span),
                _ => found.span,
            };
            let name = &self.names[variable];
            Sighting { name, kind, span }
        };
        let matches = find_in_any_reading(&self.spellings, text);
        matches.into_iter().map(sighting).collect()
    }
}

/// The names and values that the user has said are not secrets.
#[derive(Clone, Default)]
struct NotSecrets {
    names: BTreeSet<String>,
    values: BTreeSet<String>,
}

/// Whether finding the value somewhere means a leak rather than chance.
pub fn is_distinctive(value: &[u8]) -> bool {
    value.len() >= MIN_KNOWN_LENGTH || str::from_utf8(value).is_ok_and(values::is_real_password)
}

/// Returns the sentence that tells the user how to declare that `name` is not a secret.
pub fn not_a_secret_hint(name: &str) -> String {
    format!("If that is not a secret, run `ftl config set secrets.{name}.secret false`.")
}

impl GuessedSecret {
    /// Takes the value of `suspect` from `text`. Returns None if the value is so ordinary that it
    /// could turn up elsewhere by chance.
    pub fn of(suspect: &Suspect, text: &[u8]) -> Option<Self> {
        let value = str::from_utf8(&text[suspect.span.clone()]).ok()?;
        (values::is_generated(value) || values::is_strong(value)).then(|| Self {
            name: suspect.name.clone(),
            value: value.into(),
        })
    }
}

impl KnownSecrets {
    /// Takes each value with its variable's name. Values that fail `is_distinctive` are ignored.
    pub fn new<'a>(values: impl IntoIterator<Item = (&'a str, KnownValueKind, &'a [u8])>) -> Self {
        let values = Vec::from_iter(values);
        let of_kind = |wanted: KnownValueKind| {
            let own = values.iter().filter(move |(_, kind, _)| *kind == wanted);
            own.map(|(name, _, value)| (*name, *value))
        };
        let mut digest = Sha256::new_with_prefix(SEARCH_VERSION);
        for (_, value) in of_kind(KnownValueKind::Real).filter(|(_, value)| is_distinctive(value)) {
            digest.update(Sha256::digest(value));
        }
        Self {
            reals: Arc::new(Search::new(of_kind(KnownValueKind::Real))),
            shadows: Arc::new(Search::new(of_kind(KnownValueKind::Shadow))),
            digest: hex::encode(digest.finalize()),
            ..Self::default()
        }
    }

    /// Replaces the shadows to search for. Each comes with its variable's name.
    pub fn set_shadows<'a>(&mut self, shadows: impl Iterator<Item = (&'a str, &'a [u8])>) {
        self.shadows = Arc::new(Search::new(shadows));
    }

    /// Returns a copy that also masks these values, wherever and however they are written.
    pub fn with_guesses(&self, guesses: &[GuessedSecret]) -> Self {
        let mut known = self.clone();
        let named = guesses
            .iter()
            .map(|guess| (guess.name.as_deref().unwrap_or_default(), &guess.value[..]));
        known.guesses = Arc::new(Search::new(named));
        for guess in guesses {
            let digest = Sha256::new_with_prefix(&known.digest).chain_update(&guess.value);
            known.digest = hex::encode(digest.finalize());
        }
        known
    }

    /// Makes the credential lint ignore these values, and whatever is assigned to these names.
    pub fn with_plain(
        mut self,
        names: impl IntoIterator<Item = String>,
        values: impl IntoIterator<Item = String>,
    ) -> Self {
        let plain = Arc::make_mut(&mut self.plain);
        plain.names.extend(names);
        plain.values.extend(values);
        self
    }

    /// Finds each real value in `bytes`, and then each shadow.
    pub fn find<'a>(&'a self, bytes: &[u8]) -> impl Iterator<Item = Sighting<'a>> + use<'a> {
        let reals = self.reals.find(bytes, KnownValueKind::Real).into_iter();
        reals.chain(self.shadows.find(bytes, KnownValueKind::Shadow))
    }

    /// What the credential lint finds in a text, which comes from `file` if that is given.
    pub fn suspects(&self, file: Option<&RepoPath>, text: &[u8]) -> Vec<Suspect> {
        let mut suspects = detector::suspects(file, text);
        suspects.retain(|Suspect { name, span, .. }| {
            let is_plain_name = name
                .as_ref()
                .is_some_and(|name| self.plain.names.contains(name));
            let value = &text[span.clone()];
            let mut plain_values = self.plain.values.iter();
            !is_plain_name && !plain_values.any(|plain| plain.as_bytes().contains_str(value))
        });
        suspects
    }

    /// Like `suspects`, but omits the values that an `earlier` version of the file already had.
    pub fn new_suspects(&self, file: &RepoPath, earlier: &[u8], text: &[u8]) -> Vec<Suspect> {
        let old = self.suspects(Some(file), earlier).into_iter();
        let old = BTreeSet::from_iter(old.map(|suspect| &earlier[suspect.span]));
        let mut suspects = self.suspects(Some(file), text);
        suspects.retain(|suspect| !old.contains(&text[suspect.span.clone()]));
        suspects
    }

    /// Returns where `text` holds a known real value or one of `suspects`, in order and with
    /// overlaps merged.
    pub fn secret_parts(&self, text: &[u8], suspects: Vec<Suspect>) -> Vec<SecretPart> {
        let reals = [&self.reals, &self.guesses]
            .into_iter()
            .flat_map(|search| search.find(text, KnownValueKind::Real));
        // A guessed value may have no name.
        let reals = reals.map(|seen| {
            let name = (!seen.name.is_empty()).then(|| seen.name.to_owned());
            (name, seen.span)
        });
        let suspects = suspects.into_iter().map(|one| (one.name, one.span));
        let mut found = Vec::from_iter(reals.chain(suspects));
        found.sort_by_key(|(_, span)| span.start);
        let mut parts: Vec<SecretPart> = Vec::new();
        for (name, span) in found {
            match parts.last_mut().filter(|last| span.start < last.span.end) {
                Some(last) => last.span.end = last.span.end.max(span.end),
                None => parts.push(SecretPart { name, span }),
            }
        }
        parts
    }

    /// Makes `text` safe for a log, a record or an outside service. `[secret NAME]` replaces each
    /// known value and whatever looks like a credential. Lines keep their numbers.
    pub fn mask(&self, text: &str) -> String {
        self.mask_with(text, self.suspects(None, text.as_bytes()))
    }

    /// Like `mask`, but replaces only known values. Use it when the reader's job is to find other
    /// credentials.
    pub fn mask_known_values(&self, text: &str) -> String {
        self.mask_with(text, Vec::new())
    }

    fn mask_with(&self, text: &str, suspects: Vec<Suspect>) -> String {
        let bytes = text.as_bytes();
        let mut masked = String::new();
        let mut done = 0;
        for SecretPart { name, span } in self.secret_parts(bytes, suspects) {
            masked.push_str(&text[done..text.floor_char_boundary(span.start).max(done)]);
            masked.push_str(&name.map_or("[secret]".into(), |name| format!("[secret {name}]")));
            done = text.ceil_char_boundary(span.end);
            masked.extend(bytes[span].find_iter("\n").map(|_| '\n'));
        }
        masked + &text[done..]
    }

    /// How long a known value can be in a text, with its encoding and escapes.
    pub fn longest(&self) -> usize {
        let lengths =
            [&self.reals, &self.shadows, &self.guesses].map(|search| search.spellings.longest());
        lengths.into_iter().max().unwrap_or_default() * MAX_GROWTH / 2
    }

    pub fn has_real_values(&self) -> bool {
        !self.reals.spellings.is_empty() || !self.guesses.spellings.is_empty()
    }

    pub fn holds_real_value(&self, bytes: &[u8]) -> bool {
        let mut searches = [&self.reals, &self.guesses].into_iter();
        searches.any(|search| !search.find(bytes, KnownValueKind::Real).is_empty())
    }

    /// Whether a file holds a known real value, or anything that looks like a credential.
    pub fn holds_secret(&self, path: &RepoPath, content: &[u8]) -> bool {
        self.holds_real_value(content)
            || !self
                .suspects(Some(path), text::decode(content).as_bytes())
                .is_empty()
    }

    /// Returns a digest that changes when the real values do, so that the result of a search can be
    /// cached.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}

/// Widens `span` by one base64 digit at each end, since those digits hold a few of the value's
/// bits.
fn with_base64_edges(text: &[u8], span: Range<usize>) -> Range<usize> {
    let before = text[..span.start]
        .last()
        .is_some_and(|byte| is_base64_digit(*byte));
    let after = text
        .get(span.end)
        .is_some_and(|byte| is_base64_digit(*byte));
    span.start - usize::from(before)..span.end + usize::from(after)
}
