//! Keeps what an agent or a model wrote from acting on GitHub, on Slack or in a mail.

use std::sync::LazyLock;

use regex::Regex;

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r"[[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]--[\n\t]]",
        r"(?i)((?:clos(?:e|es|ed)|fix(?:es|ed)?|resolv(?:e|es|ed))(?::\s*|\s+))((?:\S*#|gh-|\S+/(?:issues|pull)/)\d)",
        r"(^|[^A-Za-z0-9])@([A-Za-z0-9])",
    ]
    .map(|pattern| Regex::new(pattern).unwrap())
});

/// Without control and invisible characters, so that the text that is shown is the text that is sent.
pub fn text(text: &str) -> String {
    let [invisible, ..] = &*PATTERNS;
    invisible.replace_all(text, "").trim().into()
}

/// The same on one line, as a header must be.
pub fn line(words: &str) -> String {
    Vec::from_iter(text(words).split_whitespace()).join(" ")
}

/// GitHub closes an issue whose number directly follows a word such as "fixes".
pub fn closing_nothing(text: &str) -> String {
    let [_, closing, _] = &*PATTERNS;
    closing.replace_all(text, "${1}issue $2").into()
}

/// A code block is not enough: a squash merge copies a pull request's text into a commit message.
fn github(text: &str) -> String {
    let [.., mention] = &*PATTERNS;
    closing_nothing(&mention.replace_all(text, "${1}＠$2"))
}

pub fn title(text: &str) -> String {
    github(&line(text))
}

/// A Markdown code block that the text cannot end.
pub fn block(words: &str) -> String {
    let text = github(&text(words));
    let longest = text.split(|letter| letter != '`').map(str::len).max();
    let fence = "`".repeat(longest.unwrap_or(0).max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// Slack's mentions and links are all written between angle brackets.
pub(super) fn slack(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_mentions_nobody_and_closes_nothing() {
        for (hostile, shown) in [
            ("@all (@org/team)\r\nx", "＠all (＠org/team) x"),
            ("@\u{200b}all", "＠all"),
            (
                "Fixes #1, CLOSES: a/b#2",
                "Fixes issue #1, CLOSES: issue a/b#2",
            ),
            ("resolved GH-3", "resolved issue GH-3"),
            (
                "fix https://g.test/a/b/issues/4",
                "fix issue https://g.test/a/b/issues/4",
            ),
        ] {
            assert_eq!(title(hostile), shown);
        }
        let innocent = "Fix the mail to ann@shop.test, see #5";
        assert_eq!(title(innocent), innocent);
    }

    #[test]
    fn a_block_cannot_be_closed_from_inside() {
        assert_eq!(block("a"), "```text\na\n```");
        assert_eq!(block("``\u{202e}``\r\n# b"), "`````text\n````\n# b\n`````");
    }

    #[test]
    fn slack_finds_no_mention() {
        assert_eq!(slack("<!here> &lt;"), "&lt;!here&gt; &amp;lt;");
    }
}
