//! The results of `ftl check` as lines of text, GitHub workflow commands and SARIF 2.1.0.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::verdict::{Finding, Withheld};
use ftl_core::trusted::gate;

use super::escape;

const UNSAFE_IN_URI: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// One withheld file or finding, in a form that each output format can print.
pub struct Annotation {
    /// One of `withheld`, `block`, `hold` and `warn`.
    pub verdict: String,
    rule: RuleId,
    path: Option<RepoPath>,
    line: Option<u32>,
    /// The location, the rule and the reason.
    description: String,
    commit: Option<CommitId>,
    /// Whether the user has allowed it, so that it does not fail the check.
    admitted: bool,
}

impl Annotation {
    pub fn withheld(file: &Withheld, commit: Option<CommitId>, admitted: bool) -> Self {
        let reason = gate::reason(&file.rule).unwrap_or_default();
        Self {
            verdict: "withheld".into(),
            rule: file.rule.clone(),
            path: file.repo_path(),
            line: None,
            description: format!("{} [{}] {reason}", file.path, file.rule),
            commit,
            admitted,
        }
    }

    pub fn finding(finding: &Finding, commit: Option<CommitId>, admitted: bool) -> Self {
        Self {
            verdict: finding.level.to_string(),
            rule: finding.rule.clone(),
            path: finding.path.clone(),
            line: finding.line,
            description: finding.description(),
            commit,
            admitted,
        }
    }

    /// Whether this makes `ftl check` fail.
    pub fn fails(&self) -> bool {
        !self.admitted && self.verdict != "warn"
    }

    /// The level to report. GitHub and SARIF differ only in their word for something allowed, which
    /// is `when_admitted`.
    fn severity(&self, when_admitted: &'static str) -> &'static str {
        if self.admitted {
            when_admitted
        } else if self.fails() {
            "error"
        } else {
            "warning"
        }
    }

    fn sentence(&self) -> String {
        let commit = self.commit.map(|id| format!("{:.12} ", id.to_string()));
        let admitted = if self.admitted { " (allowed)" } else { "" };
        let text = format!(
            "{}{}{admitted}: {}",
            commit.unwrap_or_default(),
            self.verdict,
            self.description
        );
        escape::line(&text)
    }
}

pub fn text(notes: &[Annotation]) -> String {
    notes.iter().map(|note| note.sentence() + "\n").collect()
}

pub fn github(notes: &[Annotation]) -> String {
    let encode = |text: &str| text.replace('%', "%25");
    let command = |note: &Annotation| {
        let mut location = String::new();
        if let Some(path) = &note.path {
            let path = encode(&escape::line(&path.to_string()));
            location += &format!("file={},", path.replace(':', "%3A").replace(',', "%2C"));
            if let Some(line) = note.line {
                location += &format!("line={line},");
            }
        }
        format!(
            "::{} {location}title=FTL {}::{}\n",
            note.severity("notice"),
            note.rule,
            encode(&note.sentence())
        )
    };
    notes.iter().map(command).collect()
}

pub fn sarif(notes: &[Annotation]) -> Value {
    let ids: BTreeSet<&RuleId> = notes.iter().map(|note| &note.rule).collect();
    let rule = |id: &RuleId| {
        let reason =
            gate::reason(id).unwrap_or("A commit needs an approval that matches its content.");
        json!({"id": id, "shortDescription": {"text": reason}})
    };
    let result = |note: &Annotation| {
        // GitHub's code scanning refuses a result with no location, so a finding about a commit
        // itself is put on the top folder.
        let path = note.path.as_ref().map_or(&b"."[..], RepoPath::as_bytes);
        let line = note.line.filter(|_| note.path.is_some());
        // SARIF reads brackets as a link, and a file's name can contain them.
        let text = note
            .sentence()
            .replace('\\', "\\\\")
            .replace('[', "\\[")
            .replace(']', "\\]");
        json!({
            "ruleId": note.rule,
            "level": note.severity("note"),
            "message": {"text": text},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": percent_encode(path, UNSAFE_IN_URI).to_string()},
                "region": {"startLine": line.unwrap_or(1)},
            }}],
            "properties": {"verdict": note.verdict, "commit": note.commit, "admitted": note.admitted},
        })
    };
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "FTL", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(ids.into_iter().map(rule))}},
            "results": Vec::from_iter(notes.iter().map(result)),
        }],
    })
}
