//! Writes and verifies approvals. An approval is a digest of what a commit changes, recorded in the
//! commit's trailers. The commit may also be signed.

mod gated;

use std::io::Write;

use bstr::ByteSlice;
use gix::ObjectId;
use sha2::{Digest, Sha256};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::trailers::{DIGEST, SQUASH_DIGEST, TrailerBlock, Trailers};

use crate::history::Commit;
use crate::tree::Difference;
use crate::{Repo, Result};

pub use self::gated::GatedTree;

/// The start of every digest in the format that this version writes.
const FORMAT: &str = "v1:sha256:";
/// How many blocks of trailers are tried in one message. Each costs two digests of the whole
/// change.
const MAX_BLOCKS: usize = 100;

/// Whether a commit has a valid approval, and if not, why not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApprovalStatus {
    /// The commit's message has no digest.
    Missing,
    /// The content or the trailers changed after the approval.
    Mismatched,
    /// The digest is damaged, or a newer FTL wrote it.
    UnknownFormat,
    /// The digest matches, but the policy requires a signature and no allowed key has signed.
    Unsigned,
    /// These trailers approve exactly what the commit changes.
    Valid(Trailers),
}

impl ApprovalStatus {
    /// Returns the rule that the commit breaks and a message for the user, or None if its approval
    /// is valid.
    pub fn objection(&self) -> Option<(RuleId, &'static str)> {
        Some(match self {
            Self::Valid(_) => return None,
            Self::Missing => (RuleId::APPROVAL_MISSING, "The commit has no approval."),
            Self::Mismatched => (
                RuleId::APPROVAL_MISMATCH,
                "The commit changed after it was approved.",
            ),
            Self::UnknownFormat => (
                RuleId::APPROVAL_MISMATCH,
                "The approval's digest is damaged, or from a newer FTL.",
            ),
            Self::Unsigned => (
                RuleId::APPROVAL_UNSIGNED,
                "The approval is not signed by a key in `policy.signers`.",
            ),
        })
    }
}

/// The contents of a commit that the user has approved, for `Repo::commit_approved` to write.
pub struct ApprovedCommit<'a> {
    pub tree: GatedTree,
    pub parents: Vec<CommitId>,
    /// The commit message, without the trailers.
    pub text: &'a str,
    /// Whether the user typed the end of `text`. Only then do its credits, such as
    /// `Signed-off-by`, join the trailers.
    pub is_typed: bool,
    pub trailers: Trailers,
    /// The tree that the branch starts from, if the branch's whole change is approved too. The
    /// commit then gets a second digest, which a squash of the branch matches.
    pub branch_start: Option<ObjectId>,
    /// The commit that this one replaces, and whose author it keeps.
    pub replaces: Option<CommitId>,
}

impl<'a> ApprovedCommit<'a> {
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
            is_typed: false,
            trailers,
            branch_start: None,
            replaces: None,
        }
    }
}

/// Hashes the trailers and both sides of each changed file. It omits the commit's place in history,
/// so that an approval survives a rebase.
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

/// Returns the digest for a squash of the whole branch. It omits the allowed paths, because each of
/// the squashed commits lists its own.
fn squash_digest(trailers: &Trailers, differences: &[Difference]) -> String {
    let trailers = Trailers {
        allowed: Vec::new(),
        ..trailers.clone()
    };
    digest(&trailers, differences)
}

/// Returns the trailers in `message` that approve exactly `differences`, if there are any.
fn matching_trailers(message: &[u8], differences: &[Difference]) -> Option<Trailers> {
    let blocks = TrailerBlock::all(message);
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

/// Whether the last paragraph of `text` is a block of trailers that credits somebody, as
/// `Signed-off-by` does.
fn ends_with_credits(text: &str) -> bool {
    let Some((_, last)) = text.rsplit_once("\n\n") else {
        return false;
    };
    last.lines().all(|line| trailer_key(line).is_some()) && last.lines().any(is_credit)
}

/// Whether git can read `line` as a trailer that credits somebody.
pub fn is_credit(line: &str) -> bool {
    trailer_key(line).is_some_and(|key| key.to_ascii_lowercase().ends_with("-by"))
}

fn trailer_key(line: &str) -> Option<&str> {
    let key = line.split_once(':')?.0.trim_end();
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    key.bytes().all(is_token).then_some(key)
}

impl Repo {
    /// Writes a commit with an approval. Nothing else in FTL does. Allowed paths that the commit
    /// does not touch are dropped from its trailers.
    pub fn commit_approved(&self, commit: ApprovedCommit) -> Result<CommitId> {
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
        // Git and forges read trailers only from a message's last paragraph.
        let gap = if commit.is_typed && ends_with_credits(commit.text) {
            ""
        } else {
            "\n"
        };
        let mut message = format!("{}\n{gap}{trailers}{DIGEST}{digest}\n", commit.text);
        if let Some(start) = commit.branch_start.filter(|&start| start != parent_tree) {
            let digest = squash_digest(&trailers, &self.diff(start, tree)?);
            message.push_str(&format!("{SQUASH_DIGEST}{digest}\n"));
        }
        self.recommit_as_user(tree, commit.parents, &message, commit.replaces)
    }

    /// Checks the approval of `commit`, which changes `differences`. If `signers` is given, it is
    /// the text of an allowed-signers file, and one of its keys must have signed the commit.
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

    /// Whether `commit` is signed by one of the SSH keys in `signers`.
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
        let output = call.args([commit.to_string()]).run_accepting(&[0, 1])?;
        Ok(output.status.success())
    }
}
