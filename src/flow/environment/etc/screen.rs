//! Takes the secrets out of a file of `/etc`.
//!
//! This is stricter than the credential lint. Nobody reviews these files, a password in them may
//! be an ordinary word, and a line that is lost here costs little.

use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

use crate::domain::path::RepoPath;
use crate::flow::environment::secret::has_secret_name;
use crate::trusted::known::KnownSecrets;

/// What a credential's name ends in.
const WORDS: &str = "pass(?:word|wd|phrase)?|pwd|[_.-]pw|bindpw|secret|token|psk|credentials?";
/// Shorter runs of letters and digits are versions and names.
const MIN_GENERATED_LENGTH: usize = 20;

static CREDENTIAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let forms = [
        // `db_password = x`, `"token": x`, `<password>`, `name="password"`.
        &format!(r#"(?:{WORDS}|auth|authorization|(?:api|access|license)_?-?key)["']?[ \t]*[=:>]"#),
        &format!(r#"=["'][\w.-]*(?:{WORDS})["']"#),
        // `requirepass x`, `--password x`, `machine m login l password x`.
        &format!(r"(?:^|\s)[\w.-]*(?:{WORDS}|masterauth)[ \t]+\S"),
        // `signing_key = x`, unless that is a path.
        r#"key["']?[ \t]*[=:][ \t]*["']?[^\s"'/$.]"#,
        // A login, as in a URL or curl's `user`.
        r"://[^\s/]+@|bearer[ \t]+\S|user[ \t]*=[ \t]*\S+:",
    ];
    Regex::new(&format!("(?im-u){}", forms.join("|"))).ok()
});

/// The content without its secrets. None if the whole file stays out.
pub fn fit_to_show(path: &RepoPath, content: Vec<u8>, known: &KnownSecrets) -> Option<Vec<u8>> {
    let credential = CREDENTIAL.as_ref()?;
    if content.contains_str("PRIVATE KEY") {
        return None;
    }
    let is_certificate = content.starts_with(b"-----BEGIN CERTIFICATE-----")
        && content.trim_end().ends_with(b"-----END CERTIFICATE-----");
    let is_public_data = is_certificate
        || content.starts_with(b"TZif")
        || matches!(path.name(), b"ld.so.cache" | b"cacerts");
    if is_public_data {
        return Some(content).filter(|content| !known.holds_real_value(content));
    }
    if content.contains(&0) || has_secret_name(path.as_path()) || is_named_for_a_secret(path) {
        return None;
    }

    let is_secret = |text: &[u8]| credential.is_match(text) || has_generated_value(text);
    let shown = if !is_secret(&content) {
        content
    } else if matches!(content.trim_start().first(), Some(b'<' | b'{')) {
        // XML and JSON do not bear the loss of a line.
        return None;
    } else {
        without_lines(&content, is_secret)
    };
    Some(shown).filter(|shown| !known.holds_real_value(shown))
}

/// Such a file may hold a password and nothing else.
fn is_named_for_a_secret(path: &RepoPath) -> bool {
    const ENDINGS: &str =
        "password passwd pass pw secret secrets token tokens key credentials auth";
    let path = path.as_bytes().to_ascii_lowercase();
    let mut words = path.split(|byte| b"/._-".contains(byte));
    words.any(|word| ENDINGS.split(' ').any(|ending| word == ending.as_bytes()))
}

/// A long run in which letters and digits keep taking turns.
fn has_generated_value(text: &[u8]) -> bool {
    let is_generated = |run: &[u8]| {
        let is_turn = |pair: &&[u8]| pair[0].is_ascii_digit() != pair[1].is_ascii_digit();
        run.len() >= MIN_GENERATED_LENGTH && run.windows(2).filter(is_turn).count() >= 4
    };
    text.split(|byte| !byte.is_ascii_alphanumeric())
        .any(is_generated)
}

/// A value may go on in the lines that are indented further, or after a backslash.
fn without_lines(content: &[u8], is_secret: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut shown = Vec::new();
    let mut dropped_at = None;
    let mut is_continued = false;
    for line in content.lines_with_terminator() {
        let text = line.trim_ascii_start();
        let indent = line.len() - text.len();
        let is_part = is_continued || dropped_at.is_some_and(|above| indent > above);
        if !is_part && !is_secret(line) {
            shown.extend_from_slice(line);
            dropped_at = dropped_at.filter(|_| text.is_empty());
            continue;
        }
        if !is_part {
            let is_comment = matches!(text.first(), Some(b'#' | b';'));
            dropped_at = (!is_comment).then_some(indent);
        }
        is_continued = line.trim_ascii_end().ends_with(b"\\");
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trusted::known::Kind;

    fn shown(path: &str, content: &str) -> Option<String> {
        let value = ("PHRASE", Kind::Real, &b"correct horse battery staple"[..]);
        let known = KnownSecrets::new([value]);
        let content = fit_to_show(&RepoPath::new(path).unwrap(), content.into(), &known)?;
        Some(String::from_utf8(content).unwrap())
    }

    #[test]
    fn a_line_with_a_credential_goes_and_its_neighbours_stay() {
        for secret in [
            "db_password = swordfish",
            "#proxy_password=swordfish",
            "export SERVICE_KEY='swordfish'",
            "//mirror.test/:_authToken=swordfish",
            "https_proxy = http://me:swordfish@proxy.test",
            "machine mirror.test login me password swordfish",
            "requirepass swordfish",
            "password: |\n  sword\n\n  fish",
            "token = \\\nswordfish",
            "header = Authorization: Basic c3dvcmRmaXNo",
            "id = q7Zt2Lm9Xw4Rk8Vn3Hd6Jp1c",
        ] {
            let content = shown("tool.conf", &format!("a = 1\n{secret}\nb = 2\n")).unwrap();
            assert_eq!(content.replace("\n\n", "\n"), "a = 1\nb = 2\n", "{secret}");
        }
    }

    #[test]
    fn what_cannot_lose_a_line_stays_out_whole() {
        for (path, content) in [
            (
                "tool/users.xml",
                "<user><password>swordfish</password></user>",
            ),
            (
                "tool/a.xml",
                r#"<add name="db.password" value="swordfish"/>"#,
            ),
            ("tool/a.json", r#"{"apiKey": "swordfish"}"#),
            ("tool/db-password", "swordfish"),
            ("tool/secrets/db", "swordfish"),
            ("tool/site.crt", "-----BEGIN EC PRIVATE KEY-----"),
            ("tool/store.db", "\0swordfish"),
            ("tool/motto", "correct horse battery staple"),
            ("pip.conf", "[global]"),
        ] {
            assert_eq!(shown(path, content), None, "{path}");
        }
    }

    #[test]
    fn ordinary_settings_are_unchanged() {
        let content = "extension=tokenizer.so\nkeystore.type=pkcs12\nprivate_key = $dir/ca.pem\n\
            ciphers = TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256\nurl = https://docs.test/a@b\n";
        assert_eq!(shown("php/20-tokenizer.ini", content).unwrap(), content);
    }
}
