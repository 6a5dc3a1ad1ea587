//! The syntax of env files, as people save them.

use std::fs;

use super::{OTHER, Project, TOKEN, env, output};
use crate::trusted::secrets::{Credentials, env_file};

fn parse(content: impl Into<Vec<u8>>) -> Vec<(String, String)> {
    let contents = env_file::parse(&content.into());
    assert_eq!(contents.problem, None);
    let entries = contents.entries.into_iter();
    entries.map(|entry| (entry.name, entry.value)).collect()
}

#[test]
fn env_files_are_read_as_people_save_them() {
    let text = "# old\nexport Z = pa$word\nB=\"a#b=c\" # note\nC='it \"is\"'\nD=two words  \nE=C:\\dir\\x\n\
                F={\"k\":\"v\"}\nG=\"one\ntwo\"\nH=${HOME}\nI=a#b\nJ=\nK= # none\n";
    let expected = [
        ("Z", "pa$word"),
        ("B", "a#b=c"),
        ("C", "it \"is\""),
        ("D", "two words"),
        ("E", "C:\\dir\\x"),
        ("F", "{\"k\":\"v\"}"),
        ("G", "one\ntwo"),
        ("H", "${HOME}"),
        ("I", "a#b"),
        ("J", ""),
        ("K", ""),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.into(), windows.into_bytes(), utf16] {
        assert_eq!(parse(saved), expected);
    }
}

#[test]
fn any_value_survives_being_written_back() {
    let mut random = fastrand::Rng::with_seed(5);
    let alphabet: Vec<char> = "an \t\n\r'\"\\$#{}=é`".chars().collect();
    for _ in 0..3000 {
        let value: String = (0..random.usize(..8))
            .map(|_| alphabet[random.usize(..alphabet.len())])
            .collect();
        assert_eq!(parse(env_file::render("A", &value)), [("A".into(), value)]);
    }
}

#[test]
fn an_ambiguous_line_is_named_by_number_and_never_quoted() {
    for line in [
        TOKEN.to_owned(),
        format!("B=\"{TOKEN}"),
        format!("B='{TOKEN}' x"),
        format!("B=#{TOKEN}"),
        format!("B: {TOKEN}"),
        format!("{TOKEN}=="),
        format!("{TOKEN}+/x=1"),
    ] {
        let vault = Project::with_env(format!("A=1\n{line}\nLAST_KEY={OTHER}\n")).open();
        let output = output(&vault);
        assert!(vault.notices()[0].starts_with(".env, line 2: "), "{output}");
        assert!(
            !output.contains(TOKEN) && vault.files().is_empty() && env(&vault).is_empty(),
            "{output}"
        );
        assert!(vault.known().holds_real_value(OTHER.as_bytes()), "{line}");
        assert!(vault.known().holds_real_value(line.as_bytes()), "{line}");
    }
    assert!(Project::with_env(b"A=caf\xe9").open().notices()[0].contains("UTF-8"));
}

#[test]
fn lone_carriage_returns_end_lines_and_symbols_are_ordinary_text() {
    let content = "PORT=3000\rAPP_NAME='My\u{a0}App ✅'\rDEBUG=true\r";
    let files = Project::with_env(content).open().files();
    assert_eq!(files[0].1, content.as_bytes());
    assert_eq!(parse(content).len(), 3);

    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("credentials"), "# mine\rA=1\rB=2\r").unwrap();
    assert_eq!(Credentials::load(home.path()).unwrap().get("A"), Some("1"));
}

#[test]
fn references_cannot_grow_the_environment_past_its_limits() {
    let doubling = |lines| {
        let more = (1..=lines).map(|n| format!("V{n}=${{V{0}}}${{V{0}}}\n", n - 1));
        format!("V0=ab\n{}", more.collect::<String>())
    };
    assert_eq!(
        env(&Project::with_env(doubling(16)).open())["V16"].len(),
        128 << 10
    );
    assert!(
        Project::with_env(doubling(60))
            .error()
            .starts_with("V17 in .env is too large")
    );
    let copies: String = (1..20).map(|n| format!("W{n}=${{V16}}\n")).collect();
    assert!(
        Project::with_env(doubling(16) + &copies)
            .error()
            .starts_with("W7 in .env")
    );
}
