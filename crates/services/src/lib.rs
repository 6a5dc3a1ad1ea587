//! FTL's clients for outside services: models, AWS, Langfuse, GitHub, Slack and mail. The audit log
//! is here too.
//!
//! A service may advise on a patch or block it, but can never let a change through the gate.
// Without the `aws` feature, the code that only the AWS SDK uses is dead.
#![cfg_attr(not(feature = "aws"), allow(dead_code, unused_imports))]

pub mod aws;
pub mod http;
pub mod langfuse;
pub mod log;
pub mod models;
pub mod outreach;
