//! Plain data types that all of FTL's crates share.

pub mod advice;
pub mod change;
pub mod choice;
pub mod digest;
pub mod event;
pub mod folder;
pub mod host;
pub mod id;
pub mod io_error;
pub mod language;
pub mod layer;
pub mod limits;
pub mod path;
pub mod plan;
pub mod proposal;
pub mod provider;
pub mod rule;
pub mod secret_file;
pub mod task;
pub mod terminal;
pub mod test_run;
pub mod text;
pub mod thread;
pub mod trailers;
pub mod unprintable;
pub mod verdict;
