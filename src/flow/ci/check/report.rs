//! What `ftl check` found, and whether that fails it.

use serde::Serialize;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::verdict::{Finding, Level, Withheld};
use ftl_core::trusted::gate::{Audit, Gate, is_credential_rule};

use crate::flow::patch::approve::holds_credential;

const FORMAT_VERSION: u32 = 1;
const MASK: &str = "[masked]";

#[derive(Serialize)]
pub struct Report {
    version: u32,
    pub passed: bool,
    pub commits: usize,
    pub withheld: Vec<Noted<Withheld>>,
    pub findings: Vec<Noted<Finding>>,
    /// What was checked, in words.
    #[serde(skip)]
    pub subject: String,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Noted<T> {
    #[serde(flatten)]
    pub item: T,
    pub commit: Option<CommitId>,
    /// By `--allow`, or by the commit's approval.
    pub admitted: bool,
}

/// How one commit is judged.
pub struct Terms<'a> {
    pub commit: Option<CommitId>,
    pub secrets_only: bool,
    pub allowed: &'a [RepoPath],
    pub approved: &'a [RepoPath],
}

impl Report {
    pub(super) fn new(subject: String) -> Self {
        Self {
            version: FORMAT_VERSION,
            passed: true,
            commits: 0,
            withheld: Vec::new(),
            findings: Vec::new(),
            subject,
            warnings: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, audit: Audit, terms: &Terms) {
        let covers = |paths: &[RepoPath], path: &RepoPath| paths.iter().any(|p| path.is_within(p));
        let withheld = if terms.secrets_only {
            audit.unsearched
        } else {
            audit.withheld
        };
        for item in withheld {
            // An approval admits only what `approve --allow` can.
            let admitted = item.repo_path().is_some_and(|path| {
                item.rule != RuleId::GIT_DIR && covers(terms.allowed, &path)
                    || item.rule == RuleId::BINARY && covers(terms.approved, &path)
            });
            self.passed &= admitted;
            self.withheld.push(Noted {
                item,
                commit: terms.commit,
                admitted,
            });
        }
        for finding in audit.findings {
            if !terms.secrets_only || is_credential_rule(&finding.rule) {
                let is_allowed = |path| covers(terms.allowed, path) || covers(terms.approved, path);
                let admitted =
                    finding.level == Level::Hold && finding.path.as_ref().is_some_and(is_allowed);
                self.note(finding, terms.commit, admitted);
            }
        }
    }

    /// A report ends up in CI logs, and a secret can be in a file's name.
    pub(super) fn mask_names(&mut self, gate: &Gate) {
        let is_secret = |text: &[u8]| holds_credential(text, gate);
        let masked = |path: &RepoPath| {
            if !is_secret(path.as_bytes()) {
                return None;
            }
            let names = path.components().map(|name| {
                if is_secret(name) {
                    MASK.as_bytes()
                } else {
                    name
                }
            });
            let text = Vec::from_iter(names).join(&b'/');
            // A secret can have a slash in it.
            RepoPath::new(if is_secret(&text) {
                MASK.as_bytes()
            } else {
                &text
            })
            .ok()
        };
        for Noted { item, .. } in &mut self.withheld {
            if let Some(path) = item.repo_path().as_ref().and_then(masked) {
                item.path = path.to_string();
            }
        }
        for Noted { item, .. } in &mut self.findings {
            if let Some(path) = item.path.as_ref().and_then(masked) {
                item.path = Some(path);
            }
        }
    }

    pub(super) fn note(&mut self, item: Finding, commit: Option<CommitId>, admitted: bool) {
        self.passed &= admitted || item.level == Level::Warn;
        self.findings.push(Noted {
            item,
            commit,
            admitted,
        });
    }
}
