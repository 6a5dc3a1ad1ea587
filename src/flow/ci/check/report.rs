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

/// The result of `ftl check`, which is also its JSON output.
#[derive(Serialize)]
pub struct Report {
    version: u32,
    pub passed: bool,
    pub commits: usize,
    pub withheld: Vec<Reported<Withheld>>,
    pub findings: Vec<Reported<Finding>>,
    /// What was checked, in words.
    #[serde(skip)]
    pub subject: String,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// A withheld file or a finding, with the commit that caused it.
#[derive(Serialize)]
pub struct Reported<T> {
    #[serde(flatten)]
    pub item: T,
    pub commit: Option<CommitId>,
    /// Whether `--allow` or the commit's approval lets it pass.
    pub admitted: bool,
}

/// Says which of the gate's results for one commit are reported, and which are admitted.
pub struct ReportOptions<'a> {
    pub commit: Option<CommitId>,
    pub secrets_only: bool,
    /// The paths given to `--allow`.
    pub allowed: &'a [RepoPath],
    /// The paths that the commit's approval allows.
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

    pub(super) fn add(&mut self, audit: Audit, options: &ReportOptions) {
        let covers = |paths: &[RepoPath], path: &RepoPath| paths.iter().any(|p| path.is_within(p));
        let withheld = if options.secrets_only {
            audit.unsearched
        } else {
            audit.withheld
        };
        for item in withheld {
            let admitted = item.repo_path().is_some_and(|path| {
                let by_flag = item.rule != RuleId::GIT_DIR && covers(options.allowed, &path);
                // An approval admits only what `approve --allow` can.
                let by_approval = item.rule == RuleId::BINARY && covers(options.approved, &path);
                by_flag || by_approval
            });
            self.passed &= admitted;
            self.withheld.push(Reported {
                item,
                commit: options.commit,
                admitted,
            });
        }
        for finding in audit.findings {
            if !options.secrets_only || is_credential_rule(&finding.rule) {
                let is_allowed =
                    |path| covers(options.allowed, path) || covers(options.approved, path);
                let admitted =
                    finding.level == Level::Hold && finding.path.as_ref().is_some_and(is_allowed);
                self.add_finding(finding, options.commit, admitted);
            }
        }
    }

    /// Masks secrets in file names, because a report ends up in CI logs.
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
            // A secret with a slash in it spans several names, and then the whole path is masked.
            let safe: &[u8] = if is_secret(&text) {
                MASK.as_bytes()
            } else {
                &text
            };
            RepoPath::new(safe).ok()
        };
        for Reported { item, .. } in &mut self.withheld {
            if let Some(path) = item.repo_path().as_ref().and_then(masked) {
                item.path = path.to_string();
            }
        }
        for Reported { item, .. } in &mut self.findings {
            if let Some(path) = item.path.as_ref().and_then(masked) {
                item.path = Some(path);
            }
        }
    }

    pub(super) fn add_finding(&mut self, item: Finding, commit: Option<CommitId>, admitted: bool) {
        self.passed &= admitted || item.level == Level::Warn;
        self.findings.push(Reported {
            item,
            commit,
            admitted,
        });
    }
}
