//! What FTL knows about each settings key by its name.

/// These need no trust.
const HARMLESS: &[&str] = &[
    "agent",
    "language",
    "language_overrides",
    "reviewer",
    "setup",
    "test",
    "tester",
    "timeout",
];

const WIDENING: &[&str] = &[
    "agent_env",
    "agents",
    "cloudwatch_log_group",
    "docker_runtime",
    "dynamodb_table",
    "export_env",
    "guardrail_id",
    "guardrail_version",
    "history",
    "image",
    "instructions",
    "keep",
    "limits",
    "mounts",
    "network",
    "planner",
    "planner_model",
    "policy",
    "s3_bucket",
    "sandbox",
    "secrets",
    "secrets_manager_prefix",
    "shadow_env",
    "share",
    "snapshot_backend",
    "workspace",
];

pub fn is_known(key: &str) -> bool {
    names().any(|name| name == key)
}

pub fn needs_trust(key: &str) -> bool {
    WIDENING.contains(&key)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    HARMLESS.iter().chain(WIDENING).copied()
}
