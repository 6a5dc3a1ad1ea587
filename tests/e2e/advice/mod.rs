//! The tester, the reviewer and the models behind them.

pub mod bench;
mod failures;
mod languages;
pub mod mock;
mod providers;
mod requests;
mod successors;
pub mod tester;
