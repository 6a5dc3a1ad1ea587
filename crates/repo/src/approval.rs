//! Binds an approval to a commit's content, and checks that bond and its signature.

mod gated;

use std::io::Write;

use bstr::ByteSlice;
use gix::ObjectId;
use sha2::{Digest, Sha256};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::trailers::{Block, DIGEST, SQUASH_DIGEST, Trailers};

use crate::history::Commit;
use crate::tree::Difference;
use crate::{Repo, Result};

pub use self::gated::GatedTree;

const FORMAT: &str = "v1:sha256:";
/// Each block that is tried costs two digests of the whole change.
const MAX_BLOCKS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApprovalStatus {
    Missing,
    /// The content or the trailers changed after the approval.
    Mismatched,
    UnknownFormat,
    Unsigned,
    Valid(Trailers),
}

impl ApprovalStatus {
    /// The rule id and the message for an approval that does not stand.
    pub fn objection(&self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Self::Valid(_) => return None,
            Self::Missing => ("approval-missing", "The commit has no approval."),
            Self::Mismatched => (
                "approval-mismatch",
                "The commit changed after it was approved.",
            ),
            Self::UnknownFormat => (
                "approval-mismatch",
                "The approval's digest is damaged, or from a newer FTL.",
            ),
            Self::Unsigned => (
                "approval-unsigned",
                "The approval is not signed by a key in `policy.signers`.",
            ),
        })
    }
}

/// A commit that the user approves.
pub struct Approved<'a> {
    pub tree: GatedTree,
    pub parents: Vec<CommitId>,
    pub text: &'a str,
    pub trailers: Trailers,
    /// The tree that the branch starts from, if all of its change since is approved too.
    pub branch_start: Option<ObjectId>,
    /// The commit that this one replaces, and whose author it keeps.
    pub replaces: Option<CommitId>,
}

impl<'a> Approved<'a> {
    pub fn new(
        tree: GatedTree,
        parent: Option<CommitId>,
        text: &'a str,
        trailers: Trailers,
    ) -> Self {
        Self {
            tree,
            parents: Vec::from_iter(parent),
            text,
            trailers,
            branch_start: None,
            replaces: None,
        }
    }
}

/// Covers both sides of each changed file, and nothing of the commit's place in history.
fn digest(trailers: &Trailers, differences: &[Difference]) -> String {
    let mut digest = Sha256::new_with_prefix(format!("{trailers}\0"));
    for Difference { path, old, new } in differences {
        for slot in [old, new] {
            let side = slot.map(|slot| format!("{} {}", slot.kind.as_octal_str(), slot.id));
            digest.update(side.unwrap_or("-".into()) + " ");
        }
        digest.update([path.as_bytes(), b"\0"].concat());
    }
    format!("{FORMAT}{}", hex::encode(digest.finalize()))
}

/// Each commit of a squash names its own allowed paths, so this digest covers none.
fn squash_digest(trailers: &Trailers, differences: &[Difference]) -> String {
    let trailers = Trailers {
        allowed: Vec::new(),
        ..trailers.clone()
    };
    digest(&trailers, differences)
}

/// The trailers in `message` that approve exactly `differences`.
fn matching_trailers(message: &[u8], differences: &[Difference]) -> Option<Trailers> {
    let blocks = Block::all(message);
    for block in blocks.iter().take(MAX_BLOCKS) {
        let mut trailers = block.trailers.clone();
        if block.digest == Some(digest(&trailers, differences)) {
            return Some(trailers);
        }
        if block.squash_digest == Some(squash_digest(&trailers, differences)) {
            let allowed = blocks.iter().flat_map(|block| &block.trailers.allowed);
            trailers.allowed = allowed.cloned().collect();
            return Some(trailers);
        }
    }
    None
}

impl Repo {
    /// The only way to a commit with an approval. Allowed paths that it does not touch are dropped.
    pub fn commit_approved(&self, commit: Approved) -> Result<CommitId> {
        let tree = commit.tree.id();
        let parent_tree = self.remerge(&commit.parents)?;
        let differences = self.diff(parent_tree, tree)?;
        let mut trailers = commit.trailers;
        let is_touched = |path: &RepoPath| differences.iter().any(|file| file.path.is_within(path));
        trailers.allowed.retain(is_touched);
        trailers.allowed.sort();
        trailers.allowed.dedup();
        let identity = self
            .git
            .call("var")
            .args(["GIT_COMMITTER_IDENT"])
            .run()
            .unwrap_or_default();
        trailers.approver = match identity.rfind_byte(b'>') {
            Some(end) => identity[..=end].to_str_lossy().into(),
            None => "FTL <ftl@localhost>".into(),
        };
        let digest = digest(&trailers, &differences);
        let mut message = format!("{}\n\n{trailers}{DIGEST}{digest}\n", commit.text);
        if let Some(start) = commit.branch_start.filter(|&start| start != parent_tree) {
            let digest = squash_digest(&trailers, &self.diff(start, tree)?);
            message.push_str(&format!("{SQUASH_DIGEST}{digest}\n"));
        }
        self.recommit_as_user(tree, commit.parents, &message, commit.replaces)
    }

    /// `differences` is what the commit changes; `signers` is the text of an allowed-signers file.
    pub fn approval_status(
        &self,
        commit: &Commit,
        differences: &[Difference],
        signers: Option<&str>,
    ) -> Result<ApprovalStatus> {
        let Some(trailers) = matching_trailers(&commit.message, differences) else {
            return Ok(match Trailers::parse(&commit.message) {
                Some((_, Some(claimed))) if claimed.starts_with(FORMAT) => {
                    ApprovalStatus::Mismatched
                }
                Some((_, Some(_))) => ApprovalStatus::UnknownFormat,
                _ => ApprovalStatus::Missing,
            });
        };
        Ok(match signers {
            Some(signers) if !self.is_signed(commit.id, signers)? => ApprovalStatus::Unsigned,
            _ => ApprovalStatus::Valid(trailers),
        })
    }

    fn is_signed(&self, commit: CommitId, signers: &str) -> Result<bool> {
        let mut file = tempfile::NamedTempFile::new()?;
        signers
            .lines()
            .try_for_each(|line| writeln!(file, "{}", line.trim()))?;
        // Any key in this machine's GnuPG keyring would otherwise pass as well.
        let settings = [
            format!("gpg.ssh.allowedSignersFile={}", file.path().display()),
            "gpg.ssh.program=ssh-keygen".into(),
            "gpg.openpgp.program=false".into(),
            "gpg.x509.program=false".into(),
            "gpg.minTrustLevel=fully".into(),
        ];
        let call = self.git.call_with("verify-commit", &settings);
        Ok(call
            .args([commit.to_string()])
            .run_accepting(&[0, 1])?
            .status
            .success())
    }
}
