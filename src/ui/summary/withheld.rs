//! The summary's lines about withheld files.
//!
//! Most tasks leave caches behind, such as `__pycache__` or `node_modules`. A line for each would
//! bury the file that matters, such as a git hook, so they share one line.

use console::Style;

use ftl_core::domain::rule::RuleId;
use ftl_core::domain::verdict::Withheld;
use ftl_core::trusted::gate;

use super::{label, labelled_line};
use crate::ui::text::{self, Line};

/// The line for one file, with its rule and the rule's reason.
pub fn line(file: &Withheld) -> Line {
    let reason = gate::reason(&file.rule).unwrap_or_default();
    let detail = format!("{} [{}] {reason}", file.path, file.rule);
    labelled_line("withheld", &Style::new().magenta(), &detail)
}

/// Returns the files that need a line each, and one dim line for the routine caches, if any.
/// `show_command` is the command that lists every file.
pub fn fold_caches<'a>(
    files: &'a [Withheld],
    show_command: &str,
) -> (Vec<&'a Withheld>, Option<Line>) {
    let (caches, mut others): (Vec<&Withheld>, Vec<&Withheld>) =
        files.iter().partition(|file| gate::is_known_cache(file));
    // Marked caches and then ignored files come last, so that they cannot crowd out other files.
    others.sort_by_key(|file| (file.rule == RuleId::IGNORED, file.rule.is_routine_cache()));
    if caches.is_empty() {
        return (others, None);
    }
    let count = caches.len();
    let noun = if count == 1 { "cache" } else { "caches" };
    let paths = text::first_paths(caches.iter().map(|file| &file.path));
    let detail = format!("{count} {noun} ({paths}), which `{show_command}` lists");
    let dim = Style::new().dim();
    let folded = Line::prose(&detail, &dim).labelled(label("withheld", &dim));
    (others, Some(folded))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, rule: RuleId) -> Withheld {
        Withheld {
            path: path.into(),
            rule,
        }
    }

    fn folded_text(files: &[Withheld]) -> Option<String> {
        let (_, folded) = fold_caches(files, "ftl show t");
        Some(folded?.rows(usize::MAX)[0].plain())
    }

    #[test]
    fn caches_share_a_line_and_other_files_keep_their_own() {
        let hook = file(".git/hooks/pre-commit", RuleId::GIT_DIR);
        let binary = file("a.out", RuleId::BINARY);
        let marked_source = file("tests/", RuleId::TOOL_CACHE);
        let ignored_source = file(".vscode/", RuleId::IGNORED);
        let files = [
            ignored_source.clone(),
            hook.clone(),
            file(".mypy_cache/", RuleId::TOOL_CACHE),
            binary.clone(),
            file("b.pyc", RuleId::BYTECODE),
            file(".venv/", RuleId::IGNORED),
            file("node_modules/", RuleId::DEPENDENCY_FOLDER),
            marked_source.clone(),
        ];
        assert_eq!(
            fold_caches(&files, "ftl show t").0,
            [&hook, &binary, &marked_source, &ignored_source]
        );
        assert_eq!(
            folded_text(&files).unwrap(),
            "  withheld  4 caches (.mypy_cache/, b.pyc, .venv/, …), which `ftl show t` lists"
        );
        assert_eq!(
            folded_text(&files[..3]).unwrap(),
            "  withheld  1 cache (.mypy_cache/), which `ftl show t` lists"
        );
        assert_eq!(folded_text(&files[..2]), None);
    }

    #[test]
    fn a_caches_path_is_escaped_and_cannot_fill_the_screen() {
        let path = format!("{}\x1b[2J\n.pyc", "a".repeat(200));
        let text = folded_text(&[file(&path, RuleId::BYTECODE)]).unwrap();
        assert!(text.contains(r"a\u{1b}[2J\n.pyc)"), "{text}");
        assert!(text.len() < 120, "{text}");
    }
}
