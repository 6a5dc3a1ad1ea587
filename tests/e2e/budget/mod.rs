//! Tokens and dollars, as the proxy counts and limits them. Each reply of the scripted model has
//! 100 tokens in and 20 out.

mod custom;
mod real_agents;

use serde_json::Value;

use crate::support::server::Server;

/// Returns how many calls a task's usage adds up to.
#[track_caller]
fn calls_counted(task: &Value) -> u64 {
    let usage = &task["usage"];
    let calls = usage["input_tokens"].as_u64().unwrap() / 100;
    let tokens = [&usage["input_tokens"], &usage["output_tokens"]];
    assert_eq!(tokens, [calls * 100, calls * 20]);
    calls
}

fn calls_answered(server: &Server) -> u64 {
    let is_call = |request: &&Value| request["method"] == "POST" && request["status"] == 200;
    server.requests().iter().filter(is_call).count() as u64
}
