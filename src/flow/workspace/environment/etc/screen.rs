//! Keeps the secrets in a file of `/etc` out of the sandbox.
//!
//! The detector decides what is a secret. The credential lint needs both a secret's name and a
//! value that looks like one. For a file that was written on this machine, either is enough: nobody
//! reviews these files, and a password in them may be an ordinary word.

use bstr::ByteSlice;

use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::detector::names::{Meaning, Name};
use ftl_core::trusted::detector::{assignments, values};
use ftl_core::trusted::known::KnownSecrets;

use crate::flow::workspace::environment::secret::has_secret_name;

/// Whether the credential lint finds a secret. No project's settings can excuse a finding, since
/// all projects share the copy.
pub fn holds_secret(path: &RepoPath, content: &[u8]) -> bool {
    KnownSecrets::default().holds_secret(path, content)
}

/// Returns the content of a file that was written on this machine, without anything that may be
/// secret. Returns None if the whole file must be left out.
pub fn local_file(path: &RepoPath, content: Vec<u8>) -> Option<Vec<u8>> {
    if content.contains_str("PRIVATE KEY") {
        return None;
    }
    if content.starts_with(b"TZif") || matches!(path.name(), b"ld.so.cache" | b"cacerts") {
        return Some(content);
    }
    if content.contains_str("-----BEGIN CERTIFICATE-----") {
        return certificates(&content);
    }
    let text = String::from_utf8(content).ok()?;
    if text.contains('\0') || has_secret_name(path.as_path()) || names_secret(&path.to_string()) {
        return None;
    }
    // People note passwords in comments, in any form.
    let lines = text.split_inclusive('\n').enumerate();
    let lines = lines.filter(|(at, line)| *at == 0 && line.starts_with("#!") || !is_comment(line));
    let text: String = lines.map(|(_, line)| line).collect();
    let shown = match without_suspect_settings(&text) {
        Some(shown) => shown,
        // In any other syntax, a secret need not be on the line that gives it away.
        None if names_secret(&text) || is_suspect_value(&text) => return None,
        None => text,
    };
    Some(shown.into_bytes()).filter(|shown| !holds_secret(path, shown))
}

/// Returns only the certificates of a PEM file, without any text between them.
fn certificates(content: &[u8]) -> Option<Vec<u8>> {
    let mut blocks = pem::parse_many(content).ok()?;
    blocks.retain(|block| block.tag() == "CERTIFICATE");
    let form = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let blocks = blocks.iter().map(|block| pem::encode_config(block, form));
    Some(String::from_iter(blocks).into_bytes())
}

/// Whether the line starts with `#` or `;`. The `;;` that ends a shell script's case is no comment.
fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';']) && line.trim() != ";;"
}

/// Removes the settings that may hold a secret. Returns None unless the text consists of
/// `[section]`, `.include` and `name = value` lines, and each such setting can be removed whole.
fn without_suspect_settings(text: &str) -> Option<String> {
    let text = String::from_iter(text.split_inclusive('\n').map(without_trailing_comment));
    let mut shown = String::new();
    for setting in settings(&text) {
        let is_name = |name: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
            !name.is_empty() && name.chars().all(is_plain)
        };
        let line = setting.trim();
        let is_suspect = match line.split_once('=') {
            Some((name, value)) if is_name(name.trim()) => {
                is_suspect_setting(name.trim(), value.trim()) || is_suspect_value(line)
            }
            _ if line.is_empty() || line.starts_with(['[', '.']) && !line.contains('\n') => {
                if is_suspect_value(line) {
                    return None;
                }
                false
            }
            _ => return None,
        };
        if !is_suspect {
            shown += setting;
        } else if line.matches(['"', '\'']).count() % 2 == 1 || line.ends_with(['[', '(', '{']) {
            // The value continues on later lines, and its end cannot be found.
            return None;
        }
    }
    Some(shown)
}

/// Returns the line without any comment at its end.
fn without_trailing_comment(line: &str) -> String {
    let starts_comment = |(at, _): &(usize, &str)| {
        let before = &line[..*at];
        before.ends_with([' ', '\t']) && before.matches(['"', '\'']).count().is_multiple_of(2)
    };
    match line.match_indices('#').find(starts_comment) {
        Some((at, _)) => format!("{}\n", line[..at].trim_end()),
        None => line.into(),
    }
}

/// Splits the text into lines, each joined with those that continue it after a backslash or with a
/// deeper indent.
fn settings(text: &str) -> Vec<&str> {
    let mut starts = Vec::new();
    let mut offset = 0;
    let mut first_indent = None;
    let mut is_continued = false;
    for line in text.split_inclusive('\n') {
        let indent = line.len() - line.trim_start().len();
        let is_blank = line.trim().is_empty();
        let is_part = first_indent.is_some_and(|first| is_blank || indent > first);
        if !is_continued && !is_part {
            starts.push(offset);
            first_indent = line.contains('=').then_some(indent);
        }
        is_continued = line.trim_end().ends_with('\\');
        offset += line.len();
    }
    starts.push(text.len());
    let bounds = starts.windows(2);
    bounds.map(|bounds| &text[bounds[0]..bounds[1]]).collect()
}

fn is_suspect_setting(name: &str, value: &str) -> bool {
    let name = Name::new(name);
    let is_named = match name.meaning() {
        Meaning::Password => true,
        // GnuTLS's `insecure-sig` names an algorithm.
        Meaning::Unclear => !name.ends_with("SIG SIGNATURE"),
        // OpenSSL's `keyUsage` and Java's `keyLimits` describe keys, but hold none.
        Meaning::Secret => {
            name.ends_with_secret_word()
                || !name.has("KEY")
                || name.has("SECRET API ACCESS")
                || values::is_real_password(value)
        }
        Meaning::Harmless | Meaning::Other => false,
    };
    // A value may itself name a password, as in `login me password x`.
    let mut before_last = value.split_whitespace().rev().skip(1);
    is_named || before_last.any(is_password_name)
}

fn is_password_name(word: &str) -> bool {
    Name::new(word).meaning() == Meaning::Password
}

/// Whether the text has a generated value, a login, or an option such as `?auth=x` or `--token x`.
fn is_suspect_value(text: &str) -> bool {
    let has_login = |word: &str| {
        word.split_once('@')
            .is_some_and(|(user, _)| user.contains(':'))
    };
    let is_suspect = |word: &str| values::is_generated(word) || has_login(word);
    let mut parts = text.split(|c: char| c.is_whitespace() || "\"'=,;<>".contains(c));
    let mut assigned = assignments::all(text.as_bytes()).into_iter();
    parts.any(is_suspect)
        || assigned.any(|one| is_suspect_setting(one.name, one.value))
        || !KnownSecrets::default()
            .suspects(None, text.as_bytes())
            .is_empty()
}

/// Whether any word of the text is a name for a secret.
fn names_secret(text: &str) -> bool {
    words(text).any(|word| {
        !matches!(
            Name::new(word).meaning(),
            Meaning::Harmless | Meaning::Other
        )
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(path: &str, content: &str) -> Option<String> {
        let content = local_file(&RepoPath::new(path).unwrap(), content.into())?;
        Some(String::from_utf8(content).unwrap())
    }

    #[test]
    fn a_doubtful_setting_goes_and_its_neighbours_stay() {
        for secret in [
            "db_password = swordfish",
            "DB_PASSWORD_PROD=swordfish",
            "SECRET_KEY_BASE=swordfish",
            "; the root login is swordfish",
            "login = me password swordfish",
            "mysqli.default_pw = swordfish",
            "session.save_path = \"tcp://cache?auth=swordfish\"",
            "https_proxy = http://me:swordfish@proxy.test",
            "servers = app:swordfish@tcp(db)/",
            "password =\n  sword\n\n  fish",
            "token = \\\nswordfish",
            "header = Authorization: Basic c3dvcmRmaXNo",
            "id = q7Zt2Lm9Xw4Rk8Vn3Hd6Jp1c",
            "id = 3f2b8c1e-9d4a-4e7b-a6c5-0b1d2e3f4a5c",
        ] {
            let content = shown("tool.conf", &format!("a = 1\n{secret}\nb = 2\n"));
            assert_eq!(content.as_deref(), Some("a = 1\nb = 2\n"), "{secret}");
        }
    }

    #[test]
    fn a_doubtful_file_of_any_other_syntax_stays_out_whole() {
        let aws = format!("id AKIA{}", "QWERTZUIOPASDFGH");
        for content in [
            "define('DB_PASSWORD', 'swordfish');",
            "$cfg['Servers'][$i]['password'] = 'swordfish';",
            "proxy_set_header X-Api-Key \"swordfish\";",
            "api_keys:\n- swordfish",
            "- name: DB_PASSWORD\n  value: swordfish",
            "password = \"\"\"\nsword=fish\n\"\"\"",
            "<name>fs.s3a.secret.key</name>\n<value>swordfish</value>",
            r#"{"apiKey": "swordfish"}"#,
            "machine mirror.test login me password swordfish",
            "-----BEGIN EC PRIVATE KEY-----",
            "\0swordfish",
            &aws,
        ] {
            assert_eq!(shown("tool/settings", content), None, "{content}");
        }
        for path in [
            "tool/db-password",
            "tool/secrets/db",
            "tool/htpasswd",
            "pip.conf",
        ] {
            assert_eq!(shown(path, "swordfish"), None, "{path}");
        }
    }

    #[test]
    fn a_comment_at_the_end_of_a_setting_goes() {
        let content = "[pbm] # Password-based protection\nuser = me # or root, with swordfish\n";
        assert_eq!(
            shown("ssl/openssl.cnf", content).unwrap(),
            "[pbm]\nuser = me\n"
        );
    }

    #[test]
    fn ordinary_settings_are_unchanged() {
        for content in [
            "[PHP]\nextension=tokenizer.so\nkeystore.type=pkcs12\nurl = https://docs.test/a\n",
            "keyUsage = nonRepudiation, digitalSignature\nsubjectKeyIdentifier=hash\n",
            "ciphers = TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, \\\n  DH keySize < 1024\n",
            "<fontconfig><dir>/usr/share/fonts</dir></fontconfig>\n",
        ] {
            assert_eq!(
                shown("php/20-tokenizer.ini", content).as_deref(),
                Some(content)
            );
        }
    }
}
