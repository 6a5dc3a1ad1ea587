//! A patch file as the input of `apply` and `check`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::text;
use ftl_core::trusted::gate::limits::{MAX_FILES, MAX_PATCH_BYTES};
use ftl_repo::Repo;
use ftl_repo::patch_file::{self, Limits, Parsed, PatchError};
use ftl_repo::stored::Target;

use crate::flow::{Failure, Result};

/// `-` is stdin.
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
    let read = match path == "-" {
        true => fill(&mut std::io::stdin()),
        false => std::fs::File::open(path).and_then(|mut file| fill(&mut file)),
    };
    match read
        .map_err(|error| Failure::usage(format!("cannot read `{}`: {error}", path.display())))?
    {
        length if length as u64 > MAX_PATCH_BYTES => Err(too_large()),
        // PowerShell's `>` writes UTF-16.
        _ if bytes.starts_with(b"\xff\xfe") => Ok(text::decode(&bytes).into_owned().into()),
        _ => Ok(bytes),
    }
}

pub fn parse(
    repo: &Repo,
    path: &Path,
    text: &[u8],
    tree: ObjectId,
    lends_blobs: bool,
) -> Result<Parsed> {
    let target = Target {
        repo,
        tree: repo.view(tree),
        lends_blobs,
    };
    let limits = Limits {
        files: MAX_FILES,
        bytes: MAX_PATCH_BYTES,
    };
    patch_file::parse(text, &target, &limits).map_err(|error| {
        Failure::refused(format!(
            "cannot use the patch `{}`: {error}",
            path.display()
        ))
        .hint(match error {
            PatchError::Misfit(_) => {
                "fetch the commit that it was made against, or have it made again"
            }
            PatchError::Prefixes { .. } => {
                "make it with `git diff --src-prefix=a/ --dst-prefix=b/`"
            }
            PatchError::Limit(_) => "split it into smaller patches",
            _ => "make it with `git diff --binary --output=FILE` or `git format-patch`",
        })
    })
}

/// What a whole series changes.
pub fn squash(steps: Vec<Vec<Change>>) -> Vec<Change> {
    let mut changes = BTreeMap::<_, Change>::new();
    for change in steps.into_iter().flatten() {
        let new = change.new.clone();
        changes.entry(change.path.clone()).or_insert(change).new = new;
    }
    changes.into_values().collect()
}
