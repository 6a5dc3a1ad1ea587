//! Unit tests that need a real repository, but no sandbox.

mod approvals;
mod journal;
mod merges;
mod patch_files;
mod refs;
mod support;
mod trees;
