//! The keys whose signature makes an approval count.

use gix::ObjectId;

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::text;
use ftl_core::trusted::gate::Policy;
use ftl_repo::Repo;

use crate::flow::{Failure, Result};

/// The text of the allowed-signers file, if the policy names one.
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
