//! Tells plain settings from secrets, by a variable's name and the looks of its value.

use std::ops::Range;

use super::issuers;
use crate::trusted::detector::blanks::is_blank;
use crate::trusted::detector::names::{Meaning, Name, is_listed};
use crate::trusted::detector::references::without_references;
use crate::trusted::detector::{self, assignments, values};
use crate::trusted::known::MIN_KNOWN_LENGTH;

const SWITCHES: &str = "TRUE FALSE YES NO Y N ON OFF NULL NONE NIL UNDEFINED ENABLED DISABLED \
    REQUIRED OPTIONAL AUTO ALWAYS NEVER 0 1 [] {}";
/// The names of login methods that are long enough to be mistaken for passwords.
const METHODS: &str = "PASSWORD KERBEROS NEGOTIATE ANONYMOUS EXTERNAL INTERNAL DATABASE KEYCLOAK";
/// Log levels, which are no secrets although a log filter may say `token=debug`.
const LOG_LEVELS: &str = "trace debug info warn error";
/// Under a name that ends in one of these, `a:b` is a user and a password.
const LOGIN_WORDS: &str = "ADMIN LOGIN ACCOUNT USERS AUTH CREDENTIAL CREDENTIALS CREDS";
/// The prefixes of a payment service's object ids, and of subresource digests.
const ID_STARTS: &str = "acct_ price_ cus_ sha256- sha384- sha512-";

/// Whether a value is a secret, or holds one.
pub(super) enum Class {
    Plain,
    /// It might be a secret, so it is shadowed. It is too ordinary to search other files for.
    Doubtful,
    Secret,
    /// A URL whose only secret is these bytes.
    Password(Range<usize>),
}

/// A class, and the reason for it that the user is shown.
type Classification = (Class, &'static str);

pub(super) fn classify(name: &str, value: &str) -> Classification {
    let literal = without_references(value);
    // Such as `Bearer ${TOKEN}`.
    let is_start = value.starts_with(&literal)
        && literal.ends_with(['/', ':', ' '])
        && !literal.contains('@')
        && !values::has_token(&literal);
    if literal != value && (is_start || !literal.contains(char::is_alphanumeric)) {
        return (Class::Plain, "refers to another variable");
    }
    if literal.is_empty() || is_listed(SWITCHES, &literal.to_ascii_uppercase()) {
        return (Class::Plain, "empty or a switch");
    }
    if issuers::prefix(&literal).is_some() && values::has_token(&literal) {
        return (Class::Secret, "has a provider's token prefix");
    }
    let name = Name::new(name);
    if is_blank(&name, value) {
        return (Class::Plain, "a blank to fill in");
    }
    if let Some(classification) = classify_url(&name, value) {
        return classification;
    }
    if !detector::suspects(None, value.as_bytes()).is_empty() {
        return (Class::Secret, "holds a credential");
    }
    if detector::is_published(value.as_bytes()) {
        return (Class::Plain, "a published test key");
    }
    if values::is_public(&name, &literal) {
        return (Class::Plain, "a public key or id");
    }
    if has_secret_field(value) || is_login(&name, &literal) || is_hashed_login(value) {
        return (Class::Secret, "holds a login");
    }
    match name.meaning() {
        Meaning::Harmless | Meaning::Other => classify_by_value(&name, &literal),
        _ if is_number(&literal) && name.names_a_quantity() => (Class::Plain, "a quantity"),
        _ if values::is_path(&literal) => (Class::Plain, "a path"),
        _ if !name.is_surely_secret() && !may_be_secret(&name, &literal) => {
            (Class::Plain, "an ordinary setting")
        }
        _ if values::is_placeholder(&literal) && !values::is_generated(&literal) => {
            (Class::Doubtful, "the name sounds secret")
        }
        _ => (Class::Secret, "the name sounds secret"),
    }
}

/// Whether `value` looks like a secret, under an ambiguous name such as `SESSION_KEY`, `SMTP_AUTH`
/// or `TOKEN_LOOKUP`.
fn may_be_secret(name: &Name, value: &str) -> bool {
    let is_subject = name.ends_with_secret_word() || name.meaning() == Meaning::Unclear;
    let is_chosen = name.meaning() == Meaning::Password || name.has("SECRET");
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        // Limits and numbers of seconds are round, and PINs seldom are.
        let is_round = value
            .parse()
            .is_ok_and(|n: u32| n.is_multiple_of(60) || n.is_multiple_of(100));
        return value.len() > 10 || value.len() >= 4 && (is_subject || is_chosen && !is_round);
    }
    let is_long_word = value.len() >= 8
        && value.bytes().all(|byte| byte.is_ascii_alphabetic())
        && (!value[1..].contains(char::is_uppercase)
            || is_subject
                && value.contains(char::is_lowercase)
                && value.starts_with(char::is_uppercase))
        && !is_listed(METHODS, &value.to_ascii_uppercase());
    let mut items = value.split([',', ':', ' ']);
    values::is_generated(value)
        || values::has_token(value)
        || values::is_decorated(value)
        || items.any(|item| values::is_strong(item) && values::is_decorated(item))
        || (is_subject || is_chosen) && is_long_word
        || values::is_phrase(value) && (is_subject || is_chosen || !value.contains(' '))
}

/// Classifies a value by how it looks, for a name that does not sound secret.
fn classify_by_value(name: &Name, value: &str) -> Classification {
    let has_parts = value.contains(['.', '/', '-', '_']) && !value.contains(['+', '=']);
    let is_card_number = (15..=16).contains(&value.len())
        && value.starts_with(['3', '4', '5', '6'])
        && value.bytes().all(|byte| byte.is_ascii_digit())
        && !name.names_a_quantity();
    let is_odd_word = is_mixed_word(value)
        && !name.names_a_label()
        && !name.names_a_choice()
        && name.meaning() == Meaning::Other;
    if is_identifier(name, value) || name.names_a_label() && has_parts {
        (Class::Plain, "an id or a label")
    } else if values::is_system_path(value) {
        (Class::Plain, "a path")
    } else if values::is_generated(value) {
        (Class::Secret, "looks generated")
    } else if is_card_number || is_odd_word || is_strong_password(value) {
        (Class::Doubtful, "might be a secret")
    } else {
        (Class::Plain, "an ordinary setting")
    }
}

/// Whether the value is an id, a digest or a public key, which is no secret even if a program
/// generated it.
fn is_identifier(name: &Name, value: &str) -> bool {
    // A password can be guessed from its digest, and `HMAC_SHA256` may be the key.
    if name.names_a_digest() && name.has("PASSWORD PASSWD PASS PWD SECRET HMAC AUTH") {
        return false;
    }
    let mut starts = ID_STARTS.split(' ');
    let id = starts.find_map(|start| value.strip_prefix(start));
    // Such as `PRICE_ID_MONTHLY` and `GIT_COMMIT_HASH`.
    let is_of_identifier = name.has("ID PRICE COMMIT")
        || name.names_a_digest()
        || name.has("SITE DOMAIN") && name.ends_with("VERIFICATION")
        || id.is_some_and(|id| id.chars().all(|c| c.is_alphanumeric() || "+/=".contains(c)));
    let is_id = name.names_an_identifier() || is_of_identifier && name.meaning() == Meaning::Other;
    is_id && !name.has("SESSION") || name.names_a_public_key()
}

fn is_number(value: &str) -> bool {
    value.len() <= 20
        && value
            .replace('_', "")
            .parse::<f64>()
            .is_ok_and(f64::is_finite)
}

/// Whether it looks like a password even with no name to say so.
fn is_strong_password(value: &str) -> bool {
    values::is_strong(value)
        && values::is_real_password(value)
        && values::is_decorated(value)
        && !value.contains(['.', '%', '+', ';'])
}

/// Whether `word` is like `abc123xyz`: too short to look generated, and too odd for a setting.
fn is_mixed_word(word: &str) -> bool {
    let pairs = word.as_bytes().windows(2);
    let switches = pairs.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    word.len() >= 8
        && word.starts_with(char::is_alphabetic)
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && switches.count() >= 2
        && values::has_free_digits(word)
}

/// Whether a connection string, a list of options or JSON gives a secret a value.
fn has_secret_field(value: &str) -> bool {
    // The value must have fields, since in a sentence the word after `password` is no password.
    let has_fields = value.contains(['=', ':']) || value.starts_with('-');
    let is_secret = |field: &assignments::Assignment| {
        let name = Name::new(field.name);
        let literal = without_references(field.value);
        let is_plain = !literal.contains(char::is_alphanumeric)
            || is_listed(SWITCHES, &literal.to_ascii_uppercase())
            || is_listed(LOG_LEVELS, literal.split(',').next().unwrap_or_default())
            || is_number(&literal) && name.names_a_quantity()
            || values::is_path(&literal)
            || is_blank(&name, field.value)
            || detector::is_published(literal.as_bytes());
        matches!(field.meaning, Meaning::Password | Meaning::Secret)
            && !is_plain
            && (name.is_surely_secret() || may_be_secret(&name, &literal))
    };
    has_fields && assignments::all(value.as_bytes()).iter().any(is_secret)
}

/// Whether `value` is `user:password@host` or Oracle's `user/password@host`. `user:password` counts
/// too, if the name or the look of the password suggests a login.
fn is_login(name: &Name, value: &str) -> bool {
    let first = value.split(',').next().unwrap_or_default();
    let Some((user, rest)) = first.split_once([':', '/']) else {
        return false;
    };
    let (password, host) = rest.rsplit_once('@').unwrap_or((rest, ""));
    let is_user = user.starts_with(char::is_alphanumeric)
        && user
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.@".contains(c));
    // An image's digest, a package's version and a mail address also follow `@`.
    let has_host = host.starts_with(char::is_alphabetic)
        && !host.starts_with("sha256:")
        && !user.contains(['.', '@'])
        && first == value
        && user != "mailto"
        && !name.names_an_identifier();
    let is_hex = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_named =
        name.ends_with(LOGIN_WORDS) && !values::is_path(first) && first.matches(':').count() < 3;
    is_user
        && !password.is_empty()
        && !password.contains([' ', '/'])
        && (has_host || is_named || is_strong_password(rest) || is_hex(user) && is_hex(password))
}

/// Whether `value` is a line of an `htpasswd` file. Compose doubles each `$` in such a line.
fn is_hashed_login(value: &str) -> bool {
    value.split_once(':').is_some_and(|(_, hash)| {
        hash.starts_with('$') && values::is_hashed_or_encrypted(&hash.replace("$$", "$"))
    })
}

/// Classifies `value` if it is a URL, and returns None if it is not.
///
/// It splits the URL by hand. A URL parser would end the password at an unescaped `/` or `#`, and
/// the rest of the password would enter the sandbox.
fn classify_url(name: &Name, value: &str) -> Option<Classification> {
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
    // An identity provider's addresses hold the ids of tenants and clients.
    let is_sign_in = name.has("ISSUER AUTHORITY JWKS AUDIENCE OIDC")
        || ["/oauth2/", "/authorize", "/.well-known/"]
            .iter()
            .any(|part| path.contains(part));
    let has_token = path.split(['/', '?', '&', '=']).any(values::is_generated)
        && !is_sign_in
        && !name.has("IMAGE");
    if has_secret_parameter || has_token {
        return whole;
    }

    let (user, password) = split_login(login);
    let start = scheme.len() + "://".len();
    // Such as `USER:PASSWORD@HOST:PORT`.
    let is_outline = password == "PASSWORD" && server.starts_with("HOST");
    let has_password = !without_references(password).is_empty()
        && !is_blank(&Name::new("PASSWORD"), password)
        && !is_outline;
    let user_is_token = match without_references(user) {
        // Web services take a token as the user; databases have long generated user names.
        name if has_password => scheme.contains("http") && values::has_token(&name),
        name if name.is_empty() => false,
        // Redis and NATS read a lone login as the password.
        _ if scheme.starts_with("redis") || scheme.starts_with("nats") => password.is_empty(),
        name => values::has_token(&name) || name.len() >= 2 * MIN_KNOWN_LENGTH,
    };
    // Under such a name, an address with another scheme points into a store.
    let sounds_secret =
        name.is_surely_secret() && scheme.contains("http") && !name.ends_with("PASS")
            || name.has("WEBHOOK HOOK") && host.contains("hook");
    let ends_in_blank = is_blank(name, tail.rsplit('/').next().unwrap_or_default());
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
        _ if sounds_secret && tail.len() > 1 && !ends_in_blank => {
            (Class::Doubtful, "the name sounds secret")
        }
        _ => (Class::Plain, "a URL with no credentials"),
    })
}

/// Splits at the first colon that is not within a reference such as `${USER:-app}`.
fn split_login(login: &str) -> (&str, &str) {
    let mut depth = 0_usize;
    for (at, letter) in login.char_indices() {
        match letter {
            '{' if login[..at].ends_with('$') => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            ':' if depth == 0 => return (&login[..at], &login[at + 1..]),
            _ => {}
        }
    }
    (login, "")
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
