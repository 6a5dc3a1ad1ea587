//! Finds the values that are given to names which sound secret, in any language.
//!
//! `syntax` says where a name's value stands. Whether that value is a secret depends on its looks,
//! on how sure the name is, and on the kind of file.

mod syntax;

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use bstr::ByteSlice;

use self::syntax::{Form, MAX_NAME_BYTES, MAX_VALUE_BYTES};
use super::names::{Meaning, Name, is_listed};
use super::references::without_references;
use super::{Suspect, is_published, values};
use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;
use crate::trusted::known::SHADOW_PREFIX;

/// Only names that contain one of these are examined.
const KEYWORDS: &str = "secret token pass pw psk key auth cred salt pepper bearer webhook jwt hmac \
    signer signed encrypt mnemonic cookie _pat login connect bind pdo client";
/// A function with one of these in its name takes a credential among its arguments.
const LOGIN_WORDS: &str = "LOGIN AUTH AUTHENTICATE AUTHENTICATION AUTHENTICATOR CREDENTIAL \
    CREDENTIALS CONNECT CONNECTION BIND PDO CLIENT SIGNED HMAC HMAC256";
/// Functions that set up a service's client, apart from constructors, which start with a capital.
const SET_UP_WORDS: &str = "NEW INIT INITIALIZE CONFIGURE SETUP START";
/// These constructors take generated text that is no secret.
const DATA_WORDS: &str = "HASH MD5 OID HEX BYTES DECODE STRING TEXT PARSE INT INTEGER NUMBER KEY \
    PUBKEY VALUES IN SOME OK";
/// The extensions of source files, in which a value without quotes is an expression.
const SOURCE_ENDINGS: &str = "py js jsx mjs cjs ts tsx vue svelte rs go java kt kts scala groovy \
    cs fs rb php swift dart c h cc cpp hpp m ex exs erl lua pl r sql html erb";
/// Words in the paths of tests and translations, whose passwords are made up. A generated value
/// still counts there.
const TEST_WORDS: &str = "TEST TESTS TESTING TESTDATA SPEC SPECS E2E CYPRESS FIXTURE FIXTURES MOCK \
    MOCKS FACTORIES STORIES LOCALE LOCALES I18N";

/// A name that sounds secret, and the value after it.
pub struct Assignment<'t> {
    pub name: &'t str,
    pub meaning: Meaning,
    pub value: &'t str,
    pub span: Range<usize>,
    form: Form,
    /// Whether the name is a variable's, rather than a field's or an attribute's.
    is_variable: bool,
}

/// What the kind of file says about the values in it.
#[derive(Clone, Copy, Default)]
struct FileKind {
    is_source: bool,
    is_test: bool,
}

/// Finds the assignments whose values look like secrets, in order.
pub(super) fn find(file: Option<&RepoPath>, text: &[u8]) -> Vec<Suspect> {
    let kind = LazyCell::new(|| file.map(FileKind::of).unwrap_or_default());
    let mut assignments = scan(text);
    if assignments.is_empty() {
        assignments.extend(file.and_then(|file| whole_file(file, text)));
    }
    // Tests build all sorts of things from ids.
    assignments.extend(given_to_constructors(text).filter(|_| !kind.is_test));
    assignments.retain(|one| one.is_secret(*kind));
    assignments.sort_by_key(|one| (one.span.end, one.span.start));
    assignments.dedup_by_key(|one| one.span.clone());
    let suspect = |one: Assignment| Suspect {
        rule: RuleId::ASSIGNED_SECRET,
        name: Some(one.name.into()),
        span: one.span,
    };
    assignments.into_iter().map(suspect).collect()
}

/// Every assignment to a name that sounds secret, whatever its value, in order.
pub fn all(text: &[u8]) -> Vec<Assignment<'_>> {
    let mut assignments = scan(text);
    assignments.retain(|one| one.form != Form::Item);
    assignments
}

fn scan(text: &[u8]) -> Vec<Assignment<'_>> {
    static FINDER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).prefilter(false);
        builder.kind(Some(AhoCorasickKind::DFA));
        builder.build(KEYWORDS.split(' ')).ok()
    });
    let mut found = Vec::new();
    let mut done = 0;
    for keyword in FINDER.iter().flat_map(|finder| finder.find_iter(text)) {
        if keyword.start() < done {
            continue;
        }
        let name = syntax::name_around(text, keyword.range());
        done = name.end;
        if let Some(assignment) = assignment_to(text, &name) {
            // A short value may be the next name, as in `token = getenv("API_TOKEN", "…")`.
            let value = assignment.value;
            let is_long = value.len() > MAX_NAME_BYTES;
            if !value.contains([' ', '"']) && (is_long || values::is_generated(value)) {
                done = assignment.span.end;
            }
            found.push(assignment);
        }
        found.extend(items_of(text, &name));
    }
    found
}

fn assignment_to<'t>(text: &'t [u8], name_span: &Range<usize>) -> Option<Assignment<'t>> {
    let place = syntax::value_after(text, name_span)?;
    let name = str::from_utf8(&text[name_span.clone()]).ok()?;
    let words = Name::new(name);
    let meaning = words.meaning();
    let is_ordinary = matches!(meaning, Meaning::Harmless | Meaning::Other) && !is_webhook(&words);
    if is_ordinary || values::is_generated(name) {
        return None;
    }
    let gap = &text[name_span.end..place.span.start];
    Some(Assignment {
        name: name.trim_start_matches('-'),
        meaning,
        value: str::from_utf8(&text[place.span.clone()]).ok()?,
        is_variable: gap.contains_str("= ") || !name.contains(char::is_lowercase),
        span: place.span,
        form: place.form,
    })
}

/// The strings in a list or map of secrets, or among the arguments of a function that logs in.
fn items_of<'t>(text: &'t [u8], name_span: &Range<usize>) -> Vec<Assignment<'t>> {
    let items = syntax::items_after(text, name_span);
    let name = str::from_utf8(&text[name_span.clone()]).unwrap_or_default();
    if items.is_empty() || values::is_generated(name) {
        return Vec::new();
    }
    let words = Name::new(name);
    let meaning = words.meaning();
    let is_call = text[name_span.end..].starts_with(b"(");
    let is_login = is_call && words.has(LOGIN_WORDS) && !words.names_an_identifier();
    if !is_login && !words.is_surely_secret() && meaning != Meaning::Unclear {
        return Vec::new();
    }
    // An entry with a name is judged by that name, unless that is a host's or an owner's.
    let is_by_owner = words.is_surely_secret() && name.ends_with(['s', 'S']);
    let is_own = |key: &[u8]| {
        let key_words = Name::new(&key.to_str_lossy());
        let is_owner = meaning != Meaning::Other && key.contains(&b'.') || is_by_owner;
        key.is_empty() || is_owner && !key_words.names_an_identifier() && !key_words.names_a_label()
    };
    let assignment = |item: syntax::Item| {
        Some(Assignment {
            name,
            meaning,
            value: str::from_utf8(&text[item.span.clone()]).ok()?,
            span: item.span,
            form: Form::Item,
            is_variable: false,
        })
    };
    let own = items.into_iter().filter(|item| is_own(item.key));
    own.filter_map(assignment).collect()
}

/// Generated values in calls such as `new Mailer("…")`, where no name says what they are.
fn given_to_constructors(text: &[u8]) -> impl Iterator<Item = Assignment<'_>> {
    syntax::calls_with_a_long_word(text).filter_map(|[name, span]| {
        let name = str::from_utf8(&text[name]).ok()?;
        let value = str::from_utf8(&text[span.clone()]).ok()?;
        let words = Name::new(name);
        let is_constructor = name.starts_with(char::is_uppercase)
            && (words.is_one_word() || words.has("NEW API"))
            || words.is_one_word() && words.has(SET_UP_WORDS);
        let is_of_data = words.has(DATA_WORDS) || words.names_an_identifier();
        (is_constructor && !is_of_data && values::is_generated(value)).then(|| Assignment {
            name,
            meaning: words.meaning(),
            value,
            span,
            form: Form::Item,
            is_variable: false,
        })
    })
}

/// Treats a one-line file such as `secrets/db_password.txt` as an assignment to its own name.
fn whole_file<'t>(file: &'t RepoPath, text: &'t [u8]) -> Option<Assignment<'t>> {
    if text.len() >= MAX_VALUE_BYTES {
        return None;
    }
    let value = str::from_utf8(text).ok()?.trim();
    if value.is_empty() || value.contains(char::is_whitespace) {
        return None;
    }
    let (name, meaning) = file.components().rev().take(2).find_map(|name| {
        let name = str::from_utf8(name).ok()?.trim_end_matches(".txt");
        let meaning = Name::new(name).meaning();
        matches!(meaning, Meaning::Password | Meaning::Secret).then_some((name, meaning))
    })?;
    let start = text.find(value)?;
    Some(Assignment {
        name,
        meaning,
        value,
        span: start..start + value.len(),
        form: Form::Bare,
        is_variable: true,
    })
}

fn is_webhook(name: &Name) -> bool {
    name.has("WEBHOOK") && name.ends_with("WEBHOOK URL")
}

/// Whether several words are a password, rather than a message about one.
fn is_passphrase(name: &Name, value: &str) -> bool {
    if !value.contains(' ') || name.has("PASSPHRASE MNEMONIC PSK") && values::is_phrase(value) {
        return values::is_phrase(value);
    }
    // Such as `Blueberry Hill 2207`.
    let digits = value.bytes().rev().take_while(u8::is_ascii_digit);
    value.starts_with(char::is_uppercase) && digits.count() >= 2
}

/// Whether a word of the path, such as `tests` or `fixtures`, says that its data is made up.
pub fn is_for_tests(file: &RepoPath) -> bool {
    Name::new(&file.as_bytes().to_str_lossy()).has(TEST_WORDS)
}

impl FileKind {
    fn of(file: &RepoPath) -> Self {
        let path = file.as_bytes().to_str_lossy();
        let ending = path.rsplit_once('.').unwrap_or_default().1;
        Self {
            is_source: is_listed(SOURCE_ENDINGS, &ending.to_ascii_lowercase()),
            is_test: is_for_tests(file),
        }
    }
}

impl Assignment<'_> {
    fn is_secret(&self, file: FileKind) -> bool {
        let value = without_references(self.value);
        if value.len() < 8 {
            return false;
        }
        let name = Name::new(self.name);
        let is_exempt = value.contains(SHADOW_PREFIX)
            || values::is_placeholder(&value)
            || values::is_hashed_or_encrypted(&value)
            || values::is_public(&name, &value)
            || values::is_version(&value)
            || is_published(value.as_bytes());
        if is_exempt {
            return false;
        }
        if let Some((_, location)) = value.split_once("://") {
            let path = location.split_once('/').unwrap_or_default().1;
            return is_webhook(&name) && values::is_generated(path);
        }
        // An example is `live-` and a UUID. Under a vaguer name, such a value is an id.
        let is_prefixed_uuid = name.is_surely_secret() && !file.is_test && values::has_uuid(&value);
        let is_code = self.form == Form::Bare && file.is_source;
        if is_code && value.contains(['(', '[', '{', '<', '$']) || is_webhook(&name) {
            false
        } else if values::is_generated(&value) || is_prefixed_uuid {
            self.is_generated_secret(&name, &value)
        } else {
            !is_code && !file.is_test && value == self.value && self.is_chosen_secret(&name)
        }
    }

    /// Whether a value that looks generated is a secret, rather than an id, a sequence or text.
    fn is_generated_secret(&self, name: &Name, value: &str) -> bool {
        let is_counting = ["0123456", "1234567", "01020304", "abcdefg"]
            .iter()
            .any(|run| value.contains(run));
        // Text can hold an id, but a random value with spaces has symbols all over.
        let is_text = value.contains(' ') && !values::rarely_repeats(value);
        let is_hex = value
            .bytes()
            .skip(1)
            .all(|b| b.is_ascii_hexdigit() || b == b'-');
        let is_client = self.name.starts_with(char::is_uppercase) && name.ends_with("CLIENT");
        let is_id = match self.form {
            Form::Item => !name.is_surely_secret() && !is_client && values::is_uuid(value),
            // A name that is only `key` is often a map's key, whose value is an id or a digest.
            _ if name.is_one_word() && name.has("KEY KEYS") => {
                value.len() < 16 || !self.is_variable && (is_hex || value.len() < 20)
            }
            _ => false,
        };
        !is_counting && !is_text && !is_id
    }

    /// Whether the value is a real password that a person chose.
    fn is_chosen_secret(&self, name: &Name) -> bool {
        let value = self.value;
        // These characters suggest a Go struct's tag, a format string or an expression.
        if value.contains(['"', '(', '[', '{', '<', '|']) || value.contains("%s") {
            return false;
        }
        let is_direct = matches!(self.form, Form::Bare | Form::Quoted);
        let is_sure = is_direct && name.is_surely_secret() && !value.contains(['/', '\\']);
        let is_password = is_sure && (self.meaning == Meaning::Password || name.has("MNEMONIC"));
        let is_login_argument = name.ends_with("LOGIN") && !is_direct;
        let is_random_word = (is_password || is_login_argument) && values::is_gibberish(value);
        if is_password && is_passphrase(name, value) || is_random_word {
            return !values::is_throw_away(value);
        }
        // A bare word in lower case is part of a sentence, even with punctuation after it.
        let word = value.trim_end_matches(|c: char| c.is_ascii_punctuation());
        if self.form == Form::Bare && word.bytes().all(|byte| byte.is_ascii_lowercase()) {
            return false;
        }
        let is_chosen = self.meaning == Meaning::Password || name.ends_with("SECRET");
        // In a login such as `admin:…`, it is the second part that counts.
        let password = value.rsplit(':').next().unwrap_or(value);
        let is_strong =
            values::is_strong(password) && (is_chosen || values::is_decorated(password));
        values::is_real_password(value) && (is_sure && is_chosen || is_strong)
    }
}
