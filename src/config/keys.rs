//! The top-level keys of the settings, and which of them need trust.

/// The keys that cannot widen an agent's access.
const NEED_NO_TRUST: &[&str] = &[
    "agent",
    "language",
    "language_overrides",
    "reviewer",
    "setup",
    "test",
    "tester",
    "timeout",
];

/// The keys that could widen access. In a `.ftlconfig` they apply only once the user trusts them.
const NEED_TRUST: &[&str] = &[
    "agent_args",
    "agent_env",
    "agents",
    "briefing",
    "bring_setup",
    "budget",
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
    "kubernetes",
    "limits",
    "max_running",
    "model",
    "mounts",
    "network",
    "notify",
    "planner",
    "planner_model",
    "policy",
    "prices",
    "s3_bucket",
    "sandbox",
    "secrets",
    "secrets_manager_prefix",
    "services",
    "shadow_env",
    "share",
    "snapshot_backend",
    "vm",
    "workspace",
];

/// The keys that name a command for the host to run. No `.ftlconfig` can set them, trusted or not.
pub const USERS_ONLY: &[&str] = &["notify"];

pub fn is_known(key: &str) -> bool {
    names().any(|name| name == key)
}

pub fn needs_trust(key: &str) -> bool {
    NEED_TRUST.contains(&key)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    NEED_NO_TRUST.iter().chain(NEED_TRUST).copied()
}
