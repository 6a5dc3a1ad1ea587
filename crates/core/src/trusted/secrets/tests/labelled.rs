//! Measures the detector on the model-labelled lines in `fixtures/detector`. It prints
//! the figures.

use std::fs;

use regex::{Captures, Regex};

use super::*;
use crate::trusted::known::KnownSecrets;

/// Each line is tried with this many different generated values.
const ROUNDS: usize = 5;

/// Replaces each placeholder, such as `{hex:32}`, with a generated value.
fn expand(line: &str, random: &mut fastrand::Rng) -> String {
    static PLACEHOLDER: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        Regex::new(r"\{(hex|HEX|digits|alnum|upper|lower|base64|base64url|symbols):(\d+)\}")
            .unwrap()
    });
    let digits = "0123456789";
    let lower = String::from_iter('a'..='z') + digits;
    let upper = lower.to_uppercase();
    let alnum = String::from_iter('A'..='Z') + &lower;
    let line = line.replace("{uuid}", "{hex:8}-{hex:4}-{hex:4}-{hex:4}-{hex:12}");
    let generate = |groups: &Captures| {
        let alphabet = match &groups[1] {
            "hex" => format!("{digits}abcdef"),
            "HEX" => format!("{digits}ABCDEF"),
            "digits" => digits.into(),
            "alnum" => alnum.clone(),
            "upper" => upper.clone(),
            "lower" => lower.clone(),
            "base64" => format!("{alnum}+/"),
            "base64url" => format!("{alnum}_-"),
            _ => format!("{lower}!@#$%^&*(-_=+)"),
        };
        let letter = |_| char::from(alphabet.as_bytes()[random.usize(..alphabet.len())]);
        String::from_iter((0..groups[2].parse().unwrap()).map(letter))
    };
    PLACEHOLDER.replace_all(&line, generate).into()
}

/// The percentages of secrets that were found, and of plain lines that were taken for secrets.
fn score(set: &str, is_taken_for_secret: fn(&str) -> bool) -> (f64, f64) {
    let path = format!(
        "{}/../../fixtures/detector/{set}.tsv",
        env!("CARGO_MANIFEST_DIR")
    );
    let text = fs::read_to_string(path).unwrap();
    let mut random = fastrand::Rng::with_seed(13);
    let mut share_of = |label: &str| {
        let lines = text
            .lines()
            .filter_map(|line| line.strip_prefix(label)?.strip_prefix('\t'));
        let lines = Vec::from_iter(lines.flat_map(|line| [line; ROUNDS]));
        let mut taken = 0;
        for line in &lines {
            let line = expand(line, &mut random);
            let is_taken = is_taken_for_secret(&line);
            taken += usize::from(is_taken);
        }
        100.0 * taken as f64 / lines.len() as f64
    };
    let shares = (share_of("secret"), share_of("plain"));
    let report = format!(
        "{set}: {:.1}% of secrets found, {:.1}% of plain lines changed\n",
        shares.0, shares.1
    );
    std::io::Write::write_all(&mut std::io::stderr(), report.as_bytes()).unwrap();
    shares
}

fn is_changed_in_env_file(line: &str) -> bool {
    let files = Project::with_env(line).open().files();
    files
        .first()
        .is_none_or(|(_, content)| content != line.as_bytes())
}

fn is_found_in_file(line: &str) -> bool {
    let (name, text) = line.split_once('\t').unwrap();
    KnownSecrets::default().holds_secret(&RepoPath::new(name).unwrap(), text.as_bytes())
}

#[test]
fn secrets_in_env_files_are_shadowed_and_plain_settings_are_not() {
    let (found, changed) = score("env", is_changed_in_env_file);
    assert!(found >= 98.0 && changed < 1.0);
}

#[test]
fn secrets_in_other_files_are_found_and_look_alikes_are_not() {
    let (found, changed) = score("files", is_found_in_file);
    assert!(found >= 98.0 && changed < 1.0);
}
