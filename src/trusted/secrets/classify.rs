//! Tells plain settings from secrets, by a variable's name and the looks of its value.

use std::ops::Range;

use super::providers;
use crate::trusted::detector::names::{Meaning, Name, is_listed};
use crate::trusted::detector::references::without_references;
use crate::trusted::detector::{self, assignments, values};
use crate::trusted::known::MIN_KNOWN_LENGTH;

const SWITCHES: &str = "TRUE FALSE YES NO ON OFF NULL NONE NIL UNDEFINED ENABLED DISABLED 0 1";
/// What a name such as `SMTP_AUTH` is set to when it picks a method.
const METHODS: &str = "BASIC BEARER DIGEST PLAIN LOGIN CRAM-MD5 NTLM JWT OAUTH OAUTH2 OIDC SAML LDAP \
    TOKEN SESSION COOKIE PASSWORD TRUST MD5 SCRAM-SHA-256 IAM LOCAL REQUIRED OPTIONAL AUTO INCLUDE \
    OMIT SAME-ORIGIN V2 V4 S3V4";
/// A name that ends in one of these is of something public, even if a program generated its value.
const IDENTIFIER_WORDS: &str = "ID IDS UUID GUID SHA SHA1 SHA256 COMMIT REV REVISION DIGEST CHECKSUM \
    FINGERPRINT THUMBPRINT ARN IMAGE TAG VERSION RELEASE TENANT AUDIENCE ISSUER AUTHORITY ADDRESS SITEKEY \
    REF PRODUCT PRICE PLAN ALPHABET CHARS CHARSET REGEX PATTERN";
/// After one of these, a value of several parts is a label, though a part may be generated.
const LABEL_WORDS: &str = "HOST HOSTS HOSTNAME DOMAIN SERVER ADDR NAME USER USERNAME EMAIL DB DATABASE \
    TABLE QUEUE BUCKET MODEL PATH DIR FILE PROJECT CLASS ALGORITHM CIPHERS ENDPOINT";
const LOGIN_WORDS: &str = "ADMIN LOGIN ACCOUNT USERS";

pub(super) enum Class {
    Plain,
    /// Shadowed for safety's sake, but too ordinary to look for in other files.
    Doubtful,
    Secret,
    /// A URL whose only secret is these bytes.
    Password(Range<usize>),
}

type Verdict = (Class, &'static str);

pub(super) fn classify(name: &str, value: &str) -> Verdict {
    let literal = without_references(value);
    // Such as `Bearer ${TOKEN}`.
    let is_start = value.starts_with(&literal)
        && literal.ends_with(['/', ':', ' '])
        && !values::has_token(&literal)
        && !literal.contains('@');
    if literal != value && (is_start || !literal.contains(char::is_alphanumeric)) {
        return (Class::Plain, "refers to another variable");
    }
    if literal.is_empty() || is_listed(SWITCHES, &literal.to_ascii_uppercase()) {
        return (Class::Plain, "empty or a switch");
    }
    if providers::prefix(&literal).is_some() && values::has_token(&literal) {
        return (Class::Secret, "has a provider's token prefix");
    }
    let name = Name::new(name);
    if let Some(verdict) = classify_url(&name, value) {
        return verdict;
    }
    if !detector::suspects(None, value.as_bytes()).is_empty() {
        return (Class::Secret, "holds a credential");
    }
    if detector::is_published(value.as_bytes()) {
        return (Class::Plain, "a published test key");
    }
    let is_number = literal.len() <= 12
        && literal
            .replace('_', "")
            .parse::<f64>()
            .is_ok_and(f64::is_finite);
    match name.meaning() {
        Meaning::Harmless | Meaning::Other => by_looks(&name, value, &literal),
        _ if is_number && name.names_a_quantity() => (Class::Plain, "a quantity"),
        _ if values::is_path(&literal) => (Class::Plain, "a path"),
        Meaning::Unclear if is_listed(METHODS, &literal.to_ascii_uppercase()) => {
            (Class::Plain, "an ordinary setting")
        }
        _ if !name.ends_with_secret_word()
            && name.meaning() != Meaning::Unclear
            && literal.contains(' ')
            && !name.has("PASSPHRASE MNEMONIC PHRASE") =>
        {
            by_looks(&name, value, &literal)
        }
        _ if values::is_placeholder(&literal) && !values::is_generated(&literal) => {
            (Class::Doubtful, "the name sounds secret")
        }
        _ => (Class::Secret, "the name sounds secret"),
    }
}

/// For a name that does not sound secret. `literal` is the value without its references.
fn by_looks(name: &Name, value: &str, literal: &str) -> Verdict {
    let is_public = name.ends_with(IDENTIFIER_WORDS) && !name.has("SESSION")
        || name.meaning() == Meaning::Harmless
            && name.has("PUBLIC PUB PUBLISHABLE SITE GPG PGP KMS")
            && name.ends_with("KEY KEYS");
    let is_label = name.ends_with(LABEL_WORDS)
        && literal.contains(['.', '/', '-', '_'])
        && !literal.contains(['+', '=']);
    let has_login = has_secret_field(value) || is_login(name, literal);
    let is_one_word = literal.chars().all(|c| c.is_ascii_alphanumeric());
    let is_card_number = (13..=19).contains(&literal.len())
        && literal.bytes().all(|b| b.is_ascii_digit())
        && !name.names_a_quantity();
    let is_password = values::is_strong(literal)
        && values::is_real_password(literal)
        && !literal.contains(['=', '/', '\\', '[', '{', '(', '"', ',', '%', ':'])
        && !literal.contains('.');
    if has_login {
        (Class::Secret, "holds a login")
    } else if is_public || is_label {
        (Class::Plain, "an id or a label")
    } else if values::is_generated(literal) {
        (Class::Secret, "looks generated")
    } else if is_card_number
        || is_password
        || is_one_word
            && is_mixed_word(literal)
            && !name.ends_with(LABEL_WORDS)
            && name.meaning() == Meaning::Other
    {
        (Class::Doubtful, "might be a secret")
    } else {
        (Class::Plain, "an ordinary setting")
    }
}

/// Such as `abc123xyz`: too short to look generated, and too odd for a setting.
fn is_mixed_word(word: &str) -> bool {
    let switches = word.as_bytes().windows(2);
    let switches = switches.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    word.len() >= 8 && word.starts_with(char::is_alphabetic) && switches.count() >= 2
}

/// Whether a connection string, a list of options or JSON gives a secret a value.
fn has_secret_field(value: &str) -> bool {
    assignments::all(value.as_bytes()).iter().any(|field| {
        let literal = without_references(field.value);
        matches!(field.meaning, Meaning::Password | Meaning::Secret)
            && (field.name.len() < value.len() && !value[..field.span.start].ends_with(' ')
                || value.contains(['=', ':'])
                || value.starts_with('-'))
            && !literal.is_empty()
            && !field.name.eq_ignore_ascii_case("key")
            && !values::is_path(&literal)
            && !detector::is_published(literal.as_bytes())
            && !is_listed(SWITCHES, &literal.to_ascii_uppercase())
            && !(literal.parse::<u32>().is_ok() && Name::new(field.name).names_a_quantity())
    })
}

/// `user:password@host`, Oracle's `user/password@host`, or `user:password` under a name such as `ADMIN`.
fn is_login(name: &Name, value: &str) -> bool {
    let is_user = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let (login, host) = value.rsplit_once('@').unwrap_or((value, ""));
    let Some((user, password)) = login.split_once([':', '/']) else {
        return false;
    };
    // An image's digest, a package's version and a mail address also follow `@`.
    let is_host = host.starts_with(char::is_alphabetic)
        && !host.starts_with("sha256:")
        && !name.ends_with(IDENTIFIER_WORDS)
        && user != "mailto";
    is_user(user)
        && !password.is_empty()
        && !password.contains([' ', '/', ','])
        && (is_host || name.ends_with(LOGIN_WORDS))
}

/// Splits by hand: a URL parser would end the password at an unescaped `/` or `#`, and pass the rest.
fn classify_url(name: &Name, value: &str) -> Option<Verdict> {
    let (scheme, rest) = value.split_once("://")?;
    let is_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.:".contains(c);
    if !scheme.chars().all(is_scheme) || values::is_generated(scheme) {
        return None;
    }
    let whole = Some((Class::Secret, "a URL that may hold a token"));
    // Oracle writes `user/password@host`. On the web, `host.name/package@1` is an ordinary path.
    let first = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let (host, port) = first.rsplit_once(':').unwrap_or((first, "0"));
    let starts_with_host = first.is_empty()
        || (host.contains('.') || host == "localhost")
            && port.parse::<u16>().is_ok()
            && scheme.contains("http");
    let (login, location) = match rest.rsplit_once('@') {
        Some((login, location)) if !without_references(login).contains(['/', '?', '#']) => {
            (login, location)
        }
        Some((login, _)) if login.contains("://") || !starts_with_host => return whole,
        _ => ("", rest),
    };
    let end = location.find(['/', '?', '#', ';', ',', ' ']);
    let (server, tail) = location.split_at(end.unwrap_or(location.len()));
    // Host names are often random, so it is what follows one that is looked at.
    let after_host = server.trim_start_matches(|c: char| c.is_alphanumeric() || "-_.".contains(c));
    let has_secret_parameter = tail
        .split(['?', '&', ';', '#', ',', ' '])
        .filter_map(|parameter| parameter.split_once('='))
        .any(|(key, value)| !matches!(classify(key, &value.replace("://", " ")).0, Class::Plain));
    let path = without_references(&[after_host, tail].concat());
    let has_token = path.split(['/', '?', '&', '=']).any(values::is_generated)
        && !name.has("ISSUER AUTHORITY JWKS AUDIENCE OIDC IMAGE");
    if has_secret_parameter || has_token {
        return whole;
    }

    let (user, password) = split_login(login);
    let start = scheme.len() + "://".len();
    let has_password = !without_references(password).is_empty();
    let user_is_token = match without_references(user) {
        // Web services take a token as the user; databases have long generated user names.
        name if has_password => scheme.contains("http") && values::has_token(&name),
        name if name.is_empty() => false,
        // Redis and NATS read a lone login as the password.
        _ if scheme.starts_with("redis") || scheme.starts_with("nats") => password.is_empty(),
        name => values::has_token(&name) || name.len() >= 2 * MIN_KNOWN_LENGTH,
    };
    let sounds_secret = matches!(name.meaning(), Meaning::Password | Meaning::Secret)
        || name.has("WEBHOOK HOOK") && host.contains("hook");
    Some(match (user_is_token, has_password) {
        (true, true) => return whole,
        (true, false) => (
            Class::Password(start..start + user.len()),
            "a URL with a token",
        ),
        (false, true) => {
            let password = start + user.len() + 1..start + login.len();
            (Class::Password(password), "a URL with a password")
        }
        _ if sounds_secret && tail.len() > 1 => (Class::Doubtful, "the name sounds secret"),
        _ => (Class::Plain, "a URL with no credentials"),
    })
}

/// Splits at the first colon that is not within a reference such as `${USER:-app}`.
fn split_login(login: &str) -> (&str, &str) {
    let mut colons = login.match_indices(':').map(|(at, _)| at);
    let is_outside =
        |at: &usize| login[..*at].matches("${").count() <= login[..*at].matches('}').count();
    colons
        .find(is_outside)
        .map_or((login, ""), |at| (&login[..at], &login[at + 1..]))
}

/// The port of a database URL that points at this machine.
pub(super) fn local_port(value: &str) -> Option<u16> {
    let url = url::Url::parse(value.trim_start_matches("jdbc:")).ok()?;
    let host: crate::domain::host::Host = url.host_str()?.parse().ok()?;
    let usual = match url.scheme().split('+').next()? {
        "postgres" | "postgresql" | "postgis" => 5432,
        "mysql" | "mysql2" | "mariadb" => 3306,
        "redis" | "rediss" => 6379,
        "mongodb" => 27017,
        "amqp" => 5672,
        _ => return None,
    };
    Some(url.port().unwrap_or(usual)).filter(|port| *port > 0 && host.is_loopback())
}
