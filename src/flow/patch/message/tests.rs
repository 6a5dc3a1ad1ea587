//! Whatever an agent writes, its part of a message has no trailer.

use ftl_core::domain::trailers::{TrailerBlock, Trailers};

use super::{harmless_account, harmless_message, has_own_trailers, sanitise_message};

/// Trailers in pieces, and what could join them or move them to the start of a line. `|` parts them.
const PIECES: &str = "FTL-|FTL-A|llowed|FTL-Allowed|FTL-T|ask|FTL-Task|FTL-Digest|Signed-off|-by|-b|y\
    |Date|From|cc|x1|_|é|字|:|:|: |: .|: t| |\t|\n|\n|\n\n|\r\n|\u{a0}|\u{2003}|\u{200b}|\u{85}|**|- \
    |FTL-A:llowed: .|FTL-T:ask: t|Date:-by: x\
    |one two three four five six seven eight nine ten eleven twelve thirteen ";

/// Returns the key that git would read from `line`, if it were among a message's trailers.
fn git_key(line: &str) -> Option<String> {
    let key = line.split_once(':')?.0.trim();
    let is_token = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    key.chars().all(is_token).then(|| key.to_lowercase())
}

#[test]
fn no_text_of_an_agents_becomes_a_trailer() {
    let pieces = Vec::from_iter(PIECES.split('|'));
    let real = Trailers {
        task: "real".into(),
        ..Trailers::default()
    };
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.usize(1..30);
        let text = String::from_iter((0..count).map(|_| pieces[random.usize(..pieces.len())]));
        let drafted = sanitise_message(&format!("Subject\n\n{}", harmless_account(&text)));
        for made in [drafted, harmless_message(&text, &[])] {
            let case = format!("seed {seed}: {text:?} became {made:?}");
            assert_eq!(Trailers::strip(&made), made.trim(), "{case}");
            let mut keys = made.lines().filter_map(git_key);
            assert!(!keys.any(|key| key.ends_with("-by")), "{case}");
            let message = format!("{made}\n\n{real}");
            let blocks = TrailerBlock::all(message.as_bytes());
            assert_eq!(blocks.len(), 1, "{case}");
            assert_eq!(blocks[0].trailers, real, "{case}");
        }
    }
}

#[test]
fn only_lines_among_the_real_trailers_are_the_users_own() {
    for (message, expected) in [
        ("a\n\nAcked-by: b\nFTL-Task: t\n", true),
        ("a\n\nFTL-Task: t\nAcked-by: b\n", true),
        ("a\n\nAcked-by: b\n", true),
        ("a\n\nAcked-by: b\n\nFTL-Task: t\n", false),
        ("Acked-by: b\n", false),
    ] {
        assert_eq!(has_own_trailers(message.as_bytes()), expected, "{message}");
    }
}
