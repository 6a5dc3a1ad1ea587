//! Makes an agent's words safe in a commit message. Forges, CI services and `git am` all obey
//! certain text there.

use std::sync::LazyLock;

use regex::Regex;

use ftl_core::domain::trailers::Trailers;
use ftl_repo::approval::is_credit;
use ftl_services::outreach::inert;

use super::compile;
use super::layout::CUT_MARK;

/// The keys of trailers that credit a person, or that a tool acts on.
const TRAILER_KEY: &str =
    r"[a-z0-9-]*-by|ftl-[a-z-]+|change-id|depends-on|skip-checks|release-as|cc";

static TRAILER_LINE: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r"(?im)^[^\S\n]*(?:{TRAILER_KEY})[^\S\n]*:.*\n?")));
/// Such a key within a line, which wrapping could move to the start of one.
static TRAILER_WORD: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r"(?i)(\b(?:{TRAILER_KEY}))[\s:]*:[ \t]*")));
/// A closing keyword of GitHub's or GitLab's, and then the start of a reference to an issue.
static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)((?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?)",
        r"[\s:]+(?:issues?\s+)?((?:\S*#|gh-|\S+/(?:issues|pull)/)\d)"
    ))
});
/// What tells a CI service to skip a commit, or `git am` to take another subject.
static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?i)\[((?:skip|no)[\s_-]+\w+|\w+[\s_-]+skip|patch[^\[\]]*)\]"));
/// `git am` takes these at the start of a body for the commit's author, date and subject.
static MAIL_HEADER: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?i)^(>?from|date|subject)[ \t:]*:[ \t]*"));
static EMPHASIS: LazyLock<Regex> = LazyLock::new(|| compile(r"\*\*(\w[^*\n]*|`[^*\n]*)\*\*"));
/// Headings, tables and rules.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| compile(r"^(?:#{1,6} |\||[-*_= ]{3,}$)"));
static EXCLAMATION: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?i)^(?:(?:all )?done|perfect|great|excellent|sure|ok(?:ay)?|all set)(?:[.!]+\s*|$)")
});
/// A line's last sentences, if they speak to the user instead of describing the work.
static SMALL_TALK: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?i)(^|[.!] )(?:(?:let me know|feel free|would you like|do you want|want me to|shall i",
        r"|should i|if you(?:'d| would)? (?:like|want))\b.*|[^.!]*\?)$"
    ))
});

/// Returns the part of a chat message in Markdown that describes the work, as plain text.
pub fn prose_of(answer: &str) -> String {
    let mut lines = Vec::new();
    let mut is_in_code = false;
    for line in EXCLAMATION.replace(answer, "").lines() {
        let content = line.trim();
        let is_fence = content.starts_with("```") || content.starts_with("~~~");
        is_in_code ^= is_fence;
        if is_fence || is_in_code || DECORATION.is_match(content) {
            lines.push(String::new());
        } else {
            let plain = EMPHASIS.replace_all(line.trim_end(), "$1");
            lines.push(SMALL_TALK.replace(&plain, "$1").trim_end().into());
        }
    }
    lines.join("\n").trim().into()
}

/// Returns `text` with no trailer, mention, closing keyword or CI directive, however its lines are
/// broken afterwards.
pub fn defuse(text: &str) -> String {
    let text = TRAILER_LINE.replace_all(text, "");
    // A space takes the colon's place, so that the text around it cannot join into another key.
    let text = TRAILER_WORD.replace_all(&text, "$1 ");
    let text = DIRECTIVE.replace_all(&text, "($1)");
    let text = CLOSING.replace_all(&text, "$1 the issue $2");
    inert::disable_mentions(text.trim())
}

/// Puts a space in place of the colon of each line that looks like a mail's header.
pub fn without_headers(body: &str) -> String {
    let plain = |line: &str| MAIL_HEADER.replace(line, "$1 ").trim_end().to_owned();
    Vec::from_iter(body.lines().map(plain)).join("\n")
}

/// Cuts each line that would be read as a trailer. It asks the code that reads them, and is the last
/// step, so that it holds whatever the steps before it have made of the text.
pub fn without_trailers(text: &str) -> String {
    let is_trailer = |line: &str| {
        // A reader can see a line with or without the spaces at its end.
        let padded = format!("{} .", line.trim());
        Trailers::strip(&padded).is_empty() || is_credit(&padded)
    };
    let lines = text.lines();
    let lines = lines.map(|line| if is_trailer(line) { CUT_MARK } else { line });
    Vec::from_iter(lines).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_left_that_a_forge_or_a_tool_obeys() {
        for (hostile, harmless) in [
            (
                "a\n  Signed-off-by: Boss <b@x.test>\nFTL-Task: t\nb",
                "a\nb",
            ),
            ("a co-authored-by :: Boss", "a co-authored-by Boss"),
            (
                "Fixes #1, closing:\n a/b#2",
                "Fixes the issue #1, closing the issue a/b#2",
            ),
            ("a FTL-A:llowed: .", "a FTL-A llowed: ."),
            ("a\n\u{a0}FTL-Allowed: .\nx1-by: Boss\nb", "a\nb"),
            ("fixes issue #1", "fixes the issue #1"),
            ("fixes\nCc: x\n#1", "fixes the issue #1"),
            (
                "ask @boss [skip ci] [CI\nskip]",
                "ask ＠boss (skip ci) (CI\nskip)",
            ),
        ] {
            assert_eq!(defuse(hostile), harmless);
        }
        let innocent = "Note: mail to ann@shop.test uses items[0], see #5";
        assert_eq!(defuse(innocent), innocent);
        assert_eq!(without_headers("From: Boss\nDate: 1"), "From Boss\nDate 1");
        assert_eq!(without_headers("Date:-by: x"), "Date -by: x");
        assert_eq!(
            without_trailers("a\n\u{a0}FTL-Task: t\n-by: x\nNote: b"),
            "a\n[...]\n[...]\nNote: b"
        );
    }

    #[test]
    fn chat_and_markup_are_dropped_and_the_account_stays() {
        let answer = "Done! I added a form.\n## Changes\n- **login.py**: new, takes **kwargs\n\
                      ```\ncode\n```\n| a | b |\nTests pass. Let me know if that suits.\nKeep it?";
        let prose = prose_of(answer);
        assert_eq!(
            Vec::from_iter(prose.lines().filter(|line| !line.is_empty())),
            [
                "I added a form.",
                "- login.py: new, takes **kwargs",
                "Tests pass."
            ]
        );
    }
}
