//! Reads a patch file for `ftl apply` and `ftl check`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::text;
use ftl_core::trusted::gate::limits::{MAX_FILES, MAX_PATCH_BYTES};
use ftl_repo::Repo;
use ftl_repo::patch_file::{self, ParsedPatch, PatchError, PatchLimits};
use ftl_repo::stored::PatchTarget;

use crate::flow::{Failure, Result};

/// Reads the file at `path`, or stdin if that is `-`. Fails if it is over the size limit.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let too_large =
        || Failure::refused(format!("`{}` is over the limit of 512 MiB", path.display()));
    if path
        .metadata()
        .is_ok_and(|file| file.len() > MAX_PATCH_BYTES)
    {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let mut fill = |from: &mut dyn Read| from.take(MAX_PATCH_BYTES + 1).read_to_end(&mut bytes);
    let read = if path == "-" {
        fill(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| fill(&mut file))
    };
    let length =
        read.map_err(|error| Failure::usage(format!("cannot read `{}`: {error}", path.display())))?;
    if length as u64 > MAX_PATCH_BYTES {
        return Err(too_large());
    }
    // PowerShell's `>` writes UTF-16.
    if bytes.starts_with(b"\xff\xfe") {
        return Ok(text::decode(&bytes).into_owned().into());
    }
    Ok(bytes)
}

/// Parses `text` as a patch to `tree`. With `lends_blobs`, the patch may name other versions of
/// its files by their object ids. `path` is only for messages.
pub fn parse(
    repo: &Repo,
    path: &Path,
    text: &[u8],
    tree: ObjectId,
    lends_blobs: bool,
) -> Result<ParsedPatch> {
    let target = PatchTarget {
        repo,
        tree: repo.view(tree),
        allows_blobs_by_id: lends_blobs,
    };
    let limits = PatchLimits {
        files: MAX_FILES,
        bytes: MAX_PATCH_BYTES,
    };
    patch_file::parse(text, &target, &limits).map_err(|error| {
        let message = format!("cannot use the patch `{}`: {error}", path.display());
        let hint = match error {
            PatchError::DoesNotApply(_) => {
                "fetch the commit that it was made against, or ask for a new patch"
            }
            PatchError::Prefixes { .. } => {
                "make it with `git diff --src-prefix=a/ --dst-prefix=b/`"
            }
            PatchError::Limit(_) => "split it into smaller patches",
            _ => "make it with `git diff --binary --output=FILE` or `git format-patch`",
        };
        Failure::refused(message).hint(hint)
    })
}

/// Combines the patches of a series into one change for each path.
pub fn squash(series: Vec<Vec<Change>>) -> Vec<Change> {
    let mut changes = BTreeMap::<_, Change>::new();
    for change in series.into_iter().flatten() {
        let new = change.new.clone();
        changes.entry(change.path.clone()).or_insert(change).new = new;
    }
    changes.into_values().collect()
}
