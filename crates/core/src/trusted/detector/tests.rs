use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use super::*;
use crate::trusted::gate::is_credential_rule;
use crate::trusted::known::{KnownSecrets, KnownValueKind};

const TOKEN: &str = concat!("q7Zk", "P0xW9mB2", "vT5nR8cY", "3dLa");

fn found(file: &str, text: &str) -> Vec<String> {
    let mut suspects = suspects(Some(&RepoPath::new(file).unwrap()), text.as_bytes());
    suspects.dedup_by(|one, other| one.span == other.span);
    suspects
        .into_iter()
        .map(|one| text[one.span].into())
        .collect()
}

#[test]
fn each_format_compiles_and_names_a_rule_of_the_gate() {
    for format in &formats::formats().unwrap().format {
        assert!(
            format.regex().is_some() && is_credential_rule(&format.rule),
            "{}",
            format.rule
        );
    }
}

#[test]
fn exactly_the_value_is_found_in_each_form_of_assignment() {
    for (file, form) in [
        ("a.py", "api_key: Optional[str] = \"@\""),
        ("a.py", "os.environ[\"MAPS_API_KEY\"] = \"@\""),
        ("a.py", "key = os.getenv(\"MAPS_API_KEY\", \"@\")"),
        ("a.py", "API_KEY = (\n    \"@\"\n)"),
        ("a.py", "smtp.login(\"ops\", \"@\")"),
        ("a.py", "API_KEYS = [\n    \"old\",\n    \"@\",\n]"),
        ("a.rb", "TOKEN = %q(@)"),
        ("a.rs", "const SECRET: [u8; 24] = *b\"@\";"),
        ("a.json", "\"github-oauth\": {\n  \"git.test\": \"@\"\n}"),
        ("a.sh", "mysql -u root -p@ shop"),
        ("a.ts", "const key = process.env.MAPS_API_KEY ?? '@';"),
        ("a.rs", "const API_KEY: &'static str = \"@\";"),
        ("a.rs", "var(\"API_KEY\").unwrap_or_else(|_| \"@\".into())"),
        ("a.go", "secret := []byte(\"@\")"),
        ("a.kt", "val apiKey: String = System.getenv(\"X\") ?: \"@\""),
        ("a.c", "static const char api_key[64] = \"@\";"),
        ("a.cs", "\"Server=db;User Id=sa;Password=@;Trust=true\""),
        ("a.rb", "ENV.fetch(\"API_KEY\") { \"@\" }"),
        ("a.yml", "SECRET_KEY_BASE: @\r\n"),
        ("a.yml", "- name: DB_PASSWORD\n  value: @"),
        ("a.yml", "db_password: >-\n  @"),
        ("a.ini", "password\t= @"),
        ("a.xml", "<password>@</password>"),
        ("a.xml", "<add key=\"ApiKey\" value=\"@\" />"),
        ("a.plist", "<key>API_KEY</key>\n<string>@</string>"),
        ("a.tf", "variable \"db_password\" {\n  default = \"@\""),
        ("a.json", "\"url\": \"https://m.test/sse?api_key=@&x=1\""),
        ("a.json", "\"args\": [\"--api-key\", \"@\"]"),
        ("a.log", "{\"client_secret\": \"@"),
        ("a.http", "Authorization: Bearer @"),
        ("Dockerfile", "ENV API_TOKEN @"),
        (".npmrc", "//r.test/:_authToken=@"),
        ("secrets/db", "@\n"),
    ] {
        assert_eq!(found(file, &form.replace('@', TOKEN)), [TOKEN], "{form}");
        assert!(
            found(file, &form.replace('@', "${DEPLOY_TOKEN}")).is_empty(),
            "{form}"
        );
    }
}

#[test]
fn every_secret_in_a_list_is_found() {
    let other = String::from_iter(TOKEN.chars().rev());
    let text = format!("API_KEYS = ['{TOKEN}', '{other}']");
    assert_eq!(found("a.py", &text), [TOKEN, &other]);
}

#[test]
fn a_token_that_is_given_to_a_constructor_counts_everywhere_but_in_a_test() {
    let token = format!("mk_{TOKEN}");
    let line = format!("const mail = new Mailer('{token}');");
    assert_eq!(found("mail.ts", &line), [token]);
    assert!(found("mail.test.ts", &line).is_empty());
    assert!(found("mail.ts", &line.replace("Mailer", "Hash")).is_empty());
}

#[test]
fn a_chosen_password_counts_everywhere_but_in_a_test() {
    let line = "password: Heron!Marsh62";
    assert_eq!(found("compose.yml", line), ["Heron!Marsh62"]);
    assert!(found("spec/users.yml", line).is_empty());
    assert!(found("compose.yml", "password: postgres123").is_empty());
}

#[test]
fn all_of_a_key_is_found_however_source_code_breaks_its_lines() {
    let start = concat!("-----BEGIN PRIVATE", " KEY-----");
    let key = format!("{start}\\n\" +\n \"{TOKEN}\\n\" +\n \"{TOKEN}\\n");
    assert_eq!(
        found(
            "A.java",
            &format!("k = \"{key}-----END PRIVATE KEY-----\";")
        ),
        [key]
    );
}

#[test]
fn published_test_keys_are_spared() {
    let emulator = concat!(
        "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6",
        "IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
    );
    assert!(
        found(
            "a.json",
            &format!("\"AccountName=devstoreaccount1;AccountKey={emulator};\"")
        )
        .is_empty()
    );
    assert!(
        !found(
            "a.json",
            &format!("AccountKey={};", emulator.replace("Eby8", "Fcz9"))
        )
        .is_empty()
    );
}

#[test]
fn a_known_value_is_masked_whichever_of_its_characters_are_escaped() {
    let value = "Zk3+Qv8/Lx1&Tm6 Rb9W~~~?>\"Zk3'Qv8==";
    let known = KnownSecrets::new([("KEY", KnownValueKind::Real, value.as_bytes())]);
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let text = match random.usize(..4) {
            0 => STANDARD.encode(value),
            1 => URL_SAFE.encode(value).trim_end_matches('=').into(),
            _ => value.to_owned(),
        };
        let escape = |letter: char| {
            let code = u32::from(letter);
            match random.usize(..8) {
                _ if letter.is_alphanumeric() || letter == '=' => letter.to_string(),
                0 => format!("%{code:02x}"),
                1 => format!("%25{code:02X}"),
                2 => format!("\\u{code:04X}"),
                3 => format!("&#{code};"),
                4 => format!("\\x{code:02x}"),
                5 => format!("\\{letter}"),
                _ => letter.to_string(),
            }
        };
        let spelled = String::from_iter(text.chars().map(escape));
        let masked = known.mask(&format!("é: {spelled} é")).replace('=', "");
        assert_eq!(masked, "é: [secret KEY] é", "{spelled}");
    }
}

#[test]
fn no_text_makes_the_detector_panic() {
    let pieces = [
        "token", "login(", "[[", ",", "::", "b", "key", "Password", "=", ":", "\"", "'", "\\",
        "\n", " ", "&", "%", "${", "}", "é", "(", "://", "@", "#", ">-", "\0", "Bearer ", "u00",
        ";", TOKEN,
    ];
    let known = KnownSecrets::new([("KEY", KnownValueKind::Real, TOKEN.as_bytes())]);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let text =
            String::from_iter((0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]));
        assert!(!known.mask(&text).contains(TOKEN), "{text:?}");
    }
}
