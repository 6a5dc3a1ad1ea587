//! Runs the content rules on added lines.
//!
//! There is no diff, whose time a hostile file could make quadratic. Both versions are searched,
//! and a matching line is added if the new one has it more often than the old.

use std::collections::HashMap;
use std::ops::Range;

use bstr::ByteSlice;

use super::encoded;
use super::rules::{LazyRegex, Rule, Rules, Verdict};
use super::windows::{self, line_end, line_start};
use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;
use crate::domain::verdict::Finding;
use crate::trusted::known::{
    KnownSecrets, KnownValueKind, MASK_LENGTH, MASK_PREFIX, not_a_secret_hint,
};

/// Unchanged text that is searched on each side of a change, for secrets of many lines. It grows
/// with the longest known value.
const MARGIN: usize = 256;
/// The most findings for one rule in one file. More would not change the verdict.
const MAX_FINDINGS: usize = 20;

/// The bytes that delimit a field. A credential counts as unchanged if its field is, so a line of
/// JSON can gain a comma or another member without a finding.
const FIELD_ENDS: &[u8] = b"\n,{}[]";

/// Searches added text for known secrets, for credentials and for the patterns of rules.
pub struct Lint<'a, F> {
    pub rules: &'static Rules,
    pub known: &'a KnownSecrets,
    /// Chooses the rules whose patterns are run.
    pub applies: F,
}

/// A lint for the content of one file, whose name says something about the values in it.
pub struct FileLint<'a, F> {
    lint: Lint<'a, F>,
    file: &'a RepoPath,
}

/// A part of the text that a rule matches.
struct Hit {
    rule: &'static Rule,
    span: Range<usize>,
    /// The variable that the value belongs to or is assigned to.
    variable: Option<String>,
}

impl<F: Fn(&Rule) -> bool> FileLint<'_, F> {
    pub fn added(&self, old: &[u8], new: &[u8]) -> Vec<Finding> {
        self.lint.added_to(Some(self.file), old, new)
    }
}

impl<'a, F: Fn(&Rule) -> bool> Lint<'a, F> {
    pub fn in_file(self, file: &'a RepoPath) -> FileLint<'a, F> {
        FileLint { lint: self, file }
    }

    /// Returns the findings on what `new` adds to `old`. The caller fills in their paths.
    pub fn added(&self, old: &[u8], new: &[u8]) -> Vec<Finding> {
        self.added_to(None, old, new)
    }

    fn added_to(&self, file: Option<&RepoPath>, old: &[u8], new: &[u8]) -> Vec<Finding> {
        let windows = windows::differing(old, new, MARGIN + self.known.longest());
        let hits_in = |text: &[u8], window: &Range<usize>| {
            let start = window.start;
            let hits = self.hits(file, &text[window.clone()]).into_iter();
            hits.map(move |hit| Hit {
                span: start + hit.span.start..start + hit.span.end,
                ..hit
            })
        };
        let mut hits: Vec<_> = windows
            .iter()
            .flat_map(|(_, after)| hits_in(new, after))
            .collect();
        if hits.is_empty() {
            return Vec::new();
        }
        let mut existing = HashMap::<_, usize>::new();
        for hit in windows.iter().flat_map(|(before, _)| hits_in(old, before)) {
            *existing
                .entry((&hit.rule.id, old[hit.span].trim_ascii()))
                .or_default() += 1;
        }
        hits.retain(|hit| {
            match existing.get_mut(&(&hit.rule.id, new[hit.span.clone()].trim_ascii())) {
                Some(count @ 1..) => {
                    *count -= 1;
                    false
                }
                _ => true,
            }
        });
        findings(hits, new)
    }

    /// Returns the hits in the order of the rules, each widened to its line, or for a credential to
    /// its field.
    fn hits(&self, file: Option<&RepoPath>, text: &[u8]) -> Vec<Hit> {
        let mut hits = self.known_values(text);
        for suspect in self.known.suspects(file, text) {
            hits.push(Hit {
                rule: self.rules.get(&suspect.rule),
                span: suspect.span,
                variable: suspect.name,
            });
        }
        let triggered = self.rules.triggered_by(text);
        for rule in triggered.filter(|rule| (self.applies)(rule)) {
            hits.extend(matches(rule, text).into_iter().map(|span| Hit {
                rule,
                span,
                variable: None,
            }));
        }

        let mut widened: Vec<Hit> = Vec::new();
        for hit in hits {
            let ends = if hit.rule.credential {
                FIELD_ENDS
            } else {
                b"\n"
            };
            let last_byte = hit.span.end.saturating_sub(1).max(hit.span.start);
            let end = || {
                let rest = &text[last_byte..];
                last_byte + rest.find_byteset(ends).unwrap_or(rest.len())
            };
            let is_within = |last: &&mut Hit| {
                last.rule.id == hit.rule.id && last.span.contains(&hit.span.start)
            };
            match widened.last_mut().filter(is_within) {
                // A mask is not widened, because `masked-secret` holds any change to its line.
                _ if text[hit.span.start..].starts_with(MASK_PREFIX.as_bytes()) => {
                    let span = hit.span.start..text.len().min(hit.span.start + MASK_LENGTH);
                    widened.push(Hit { span, ..hit });
                }
                Some(last) if hit.span.end > last.span.end => last.span.end = end(),
                Some(_) => {}
                None => {
                    let before = text[..hit.span.start].rfind_byteset(ends);
                    let span = before.map_or(0, |at| at + 1)..end();
                    widened.push(Hit { span, ..hit });
                }
            }
        }
        widened
    }

    /// Finds the project's real values and their shadows, and any other shadow.
    fn known_values(&self, text: &[u8]) -> Vec<Hit> {
        let rule = |kind| match kind {
            KnownValueKind::Real => self.rules.get(&RuleId::REAL_CREDENTIAL),
            KnownValueKind::Shadow => self.rules.get(&RuleId::SHADOW_CREDENTIAL),
        };
        let known = self.known.find(text).map(|seen| Hit {
            rule: rule(seen.kind),
            span: seen.span,
            variable: Some(seen.name.into()),
        });
        let shadows = encoded::shadows(text).into_iter().map(|span| Hit {
            rule: rule(KnownValueKind::Shadow),
            span,
            variable: None,
        });
        let mut hits: Vec<_> = known.chain(shadows).collect();
        hits.sort_by_key(|hit| (&hit.rule.id, hit.span.start, hit.variable.is_none()));
        hits
    }
}

/// Makes one finding for each rule and line. A guess at a credential is dropped if an earlier hit,
/// which is more exact, has found one on the same line.
fn findings(hits: Vec<Hit>, text: &[u8]) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut reported = HashMap::<_, Vec<Range<usize>>>::new();
    let mut secret_lines: Vec<Range<usize>> = Vec::new();
    for hit in hits {
        let start = hit.span.start;
        let lines = reported.entry(&hit.rule.id).or_default();
        let is_in = |lines: &[Range<usize>]| lines.iter().any(|line| line.contains(&start));
        let is_guess = hit.rule.credential && hit.rule.level == Verdict::Hold;
        if lines.len() >= MAX_FINDINGS || is_in(lines) || is_guess && is_in(&secret_lines) {
            continue;
        }
        let line = line_start(text, start)..line_end(text, start);
        secret_lines.extend(hit.rule.credential.then(|| line.clone()));
        lines.push(line);

        let mut finding = hit.rule.finding(None);
        finding.line = u32::try_from(text[..start].find_iter("\n").count() + 1).ok();
        if let Some(name) = hit.variable {
            if !is_guess {
                finding.message += &format!(" It belongs to {name}.");
            }
            if hit.rule.id != RuleId::SHADOW_CREDENTIAL {
                finding.message += &format!(" {}", not_a_secret_hint(&name));
            }
        }
        found.push(finding);
    }
    found
}

/// Returns where the rule's pattern matches. If the pattern is missing or does not compile, the
/// whole text matches, so that a broken rule refuses.
fn matches(rule: &Rule, text: &[u8]) -> Vec<Range<usize>> {
    let Some(pattern) = rule.pattern.as_ref().and_then(LazyRegex::get) else {
        return Vec::from_iter(Some(0..text.len()));
    };
    let unless = rule.unless.as_ref().and_then(LazyRegex::get);
    pattern
        .find_iter(text)
        .filter(|found| !unless.is_some_and(|unless| unless.is_match(found.as_bytes())))
        .map(|found| found.range())
        .collect()
}
