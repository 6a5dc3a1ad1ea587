//! The results of `ftl check` as lines of text, GitHub workflow commands and SARIF 2.1.0.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::verdict::{Finding, Withheld};
use ftl_core::trusted::gate;

use super::escape;

const UNSAFE_IN_URI: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

pub struct Annotation {
    pub verdict: String,
    rule: String,
    path: Option<RepoPath>,
    line: Option<u32>,
    /// Says where, under which rule and why.
    description: String,
    commit: Option<CommitId>,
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

    pub fn fails(&self) -> bool {
        !self.admitted && self.verdict != "warn"
    }

    /// `mild` is the format's word for what has been admitted.
    fn severity(&self, mild: &'static str) -> &'static str {
        match (self.admitted, self.fails()) {
            (true, _) => mild,
            (_, true) => "error",
            _ => "warning",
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
    let data = |text: &str| text.replace('%', "%25");
    let command = |note: &Annotation| {
        let path = note
            .path
            .as_ref()
            .map(|path| data(&escape::line(&path.to_string())));
        let file =
            path.map(|path| format!("file={},", path.replace(':', "%3A").replace(',', "%2C")));
        let line = note
            .line
            .filter(|_| file.is_some())
            .map(|line| format!("line={line},"));
        let place = file.unwrap_or_default() + &line.unwrap_or_default();
        format!(
            "::{} {place}title=FTL {}::{}\n",
            note.severity("notice"),
            note.rule,
            data(&note.sentence())
        )
    };
    notes.iter().map(command).collect()
}

pub fn sarif(notes: &[Annotation]) -> Value {
    let ids: BTreeSet<_> = notes.iter().map(|note| note.rule.as_str()).collect();
    let rule = |id: &&str| {
        let reason =
            gate::reason(id).unwrap_or("A commit needs an approval that matches its content.");
        json!({"id": id, "shortDescription": {"text": reason}})
    };
    let result = |note: &Annotation| {
        // Code scanning refuses a result with no place, so a commit's own goes on the top folder.
        let path = note.path.as_ref().map_or(&b"."[..], RepoPath::as_bytes);
        let line = note.line.filter(|_| note.path.is_some());
        // Brackets would make a link of a file's name.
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
            "tool": {"driver": {"name": "FTL", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(ids.iter().map(rule))}},
            "results": Vec::from_iter(notes.iter().map(result)),
        }],
    })
}
