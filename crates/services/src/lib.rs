//! What FTL tells or asks outside a task. A service may advise or veto, never admit.
// Without the SDK, nothing reads what is made for it.
#![cfg_attr(not(feature = "aws"), allow(dead_code, unused_imports))]

pub mod aws;
pub mod http;
pub mod langfuse;
pub mod log;
pub mod models;
pub mod outreach;
