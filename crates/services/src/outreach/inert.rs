//! Makes text from an agent or a model harmless on GitHub, on Slack and in mail, so that it cannot
//! mention people, close issues or hide characters.

use std::sync::LazyLock;

use regex::Regex;

/// Control and invisible characters, other than newline and tab.
static INVISIBLE: LazyLock<Regex> =
    LazyLock::new(|| compile(r"[[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]--[\n\t]]"));
/// One of GitHub's closing keywords, then the start of a reference to an issue.
static CLOSING_KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?i)((?:clos(?:e|es|ed)|fix(?:es|ed)?|resolv(?:e|es|ed))(?::\s*|\s+))((?:\S*#|gh-|\S+/(?:issues|pull)/)\d)",
    )
});
/// An `@` that starts a mention, unlike the one in a mail address.
static MENTION: LazyLock<Regex> = LazyLock::new(|| compile(r"(^|[^A-Za-z0-9])@([A-Za-z0-9])"));

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

/// Removes control and invisible characters, so that the user sees exactly what is sent.
pub fn text(text: &str) -> String {
    INVISIBLE.replace_all(text, "").trim().into()
}

/// Like `text`, but also joins the words on one line, as a header requires.
pub fn line(words: &str) -> String {
    Vec::from_iter(text(words).split_whitespace()).join(" ")
}

/// Turns "fixes #1" into "fixes issue #1". GitHub closes an issue only if its number directly
/// follows such a keyword.
pub fn disable_closing_keywords(text: &str) -> String {
    CLOSING_KEYWORD.replace_all(text, "${1}issue $2").into()
}

/// Disables mentions and closing keywords. A code block would not be enough, because a squash merge
/// copies a pull request's text into a commit message.
fn github(text: &str) -> String {
    disable_closing_keywords(&disable_mentions(text))
}

/// Turns "@name" into "＠name", which notifies nobody.
pub fn disable_mentions(text: &str) -> String {
    MENTION.replace_all(text, "${1}＠$2").into()
}

/// Makes `text` safe as the title of a pull request.
pub fn title(text: &str) -> String {
    github(&line(text))
}

/// Wraps text for GitHub in a Markdown code block, with a fence too long for the text to close.
pub fn block(words: &str) -> String {
    fenced(&github(&text(words)))
}

/// Like `block`, but leaves the words as they are. It is for what the user wrote.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max();
    let fence = "`".repeat(longest.unwrap_or(0).max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// Escapes text for Slack, where every mention and link is written between angle brackets.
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
