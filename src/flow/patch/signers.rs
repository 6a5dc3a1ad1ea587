//! Reads the keys that `policy.signers` trusts to sign an approval.

use gix::ObjectId;

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::text;
use ftl_core::trusted::gate::Policy;
use ftl_repo::Repo;

use crate::flow::{Failure, Result};

/// Returns the text of the allowed-signers file in the tree `base`, or None if the policy names no
/// such file.
pub fn allowed(repo: &Repo, base: ObjectId, policy: &Policy) -> Result<Option<String>> {
    let Some(named) = &policy.signers else {
        return Ok(None);
    };
    let path = RepoPath::new(named.trim().trim_start_matches("./"))?;
    let bytes = repo.stored_file(base, &path)?.ok_or_else(|| {
        Failure::usage(format!(
            "`policy.signers` names `{path}`, which the base commit lacks"
        ))
        .hint("commit that file to the base branch")
    })?;
    Ok(Some(text::decode(&bytes).into()))
}
