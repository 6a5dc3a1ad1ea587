//! Reads the input as a patch file for a small project.

#![no_main]

use bytes::Bytes;
use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;
use ftl_repo::patch_file;

const LIMITS: patch_file::PatchLimits = patch_file::PatchLimits {
    files: 50,
    bytes: 1 << 20,
};

/// Every file is what `seq 20` prints, as in the seeds that scripts/fuzz makes.
struct Project;

impl patch_file::Originals for Project {
    fn at(&self, path: &RepoPath) -> std::io::Result<Option<Entry>> {
        let content = String::from_iter((1..=20).map(|line| format!("{line}\n"))).into();
        Ok((!path.name().starts_with(b"new")).then_some(Entry::File {
            content,
            executable: false,
        }))
    }

    fn blob(&self, id: &str) -> Option<Bytes> {
        id.starts_with('1').then(|| "1\n2\n3".into())
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(parsed) = patch_file::parse(input, &Project, &LIMITS) else {
        return;
    };
    let mut total = 0;
    for step in parsed.commit_changes {
        assert!(step.is_sorted_by(|one, other| one.path < other.path));
        for change in step {
            assert_eq!(RepoPath::new(change.path.as_bytes()), Ok(change.path));
            if let Some(Entry::File { content, .. }) = change.new {
                total += content.len() as u64;
            }
        }
    }
    assert!(total <= LIMITS.bytes);
});
