//! Which value of a name goes to its hosts.

use super::*;

/// The files whose value of one name gets that name's hosts, when each has a different value.
fn bound(paths: &[&str]) -> Vec<String> {
    let project = paths
        .iter()
        .enumerate()
        .fold(Project::default(), |project, (n, path)| {
            project.file(path, format!("STRIPE_KEY={TOKEN}{n}"))
        });
    let suggested = project.open().decisions();
    let mut sources = Vec::new();
    let vault = project
        .settings(json!({"STRIPE_KEY": {"hosts": ["model.test"]}}))
        .open();
    for ((secret, decision), before) in vault.secrets().iter().zip(vault.decisions()).zip(suggested)
    {
        let is_sent = secret.reveal_to(&model_host(), 443).is_some();
        assert_eq!(decision.reason.starts_with("inert: "), !is_sent);
        assert_eq!(before.suggested_hosts.is_empty(), !is_sent);
        sources.extend(is_sent.then_some(decision.source));
    }
    sources
}

#[test]
fn only_the_value_that_programs_get_by_default_is_bound() {
    assert_eq!(bound(&[".env.production", ".env", "api/.env"]), [".env"]);
    assert_eq!(bound(&[".env", ".env.local"]), [".env.local"]);
    assert_eq!(bound(&["api/prod.env"]), ["api/prod.env"]);
    assert_eq!(bound(&[".env.production", ".env.test"]), [""; 0]);
    assert_eq!(
        bound(&[
            ".env.production",
            "api/.env",
            "api/.env.production",
            "web/.env",
            "web/.env.local"
        ]),
        ["api/.env", "web/.env.local"]
    );
}

#[test]
fn an_agents_key_in_a_tracked_file_is_never_bound() {
    for path in [".env", ".env.ci", "api/.env"] {
        let mut project = Project::default()
            .file(path, format!("{KEY}={OTHER}"))
            .settings(json!({KEY: {"hosts": ["model.test"]}}));
        assert_eq!(model_key(&project.open()), Some(OTHER));
        project.files[0].tracked = true;
        let vault = project.open();
        assert_eq!(model_key(&vault), None);
        assert!(vault.decisions()[0].reason.contains("git tracks"));

        let vault = project.export(KEY, TOKEN).agent().open();
        assert_eq!((vault.secrets().len(), model_key(&vault)), (1, Some(TOKEN)));
    }
}

#[test]
fn a_files_key_for_a_gateway_does_not_go_to_the_provider() {
    let project = |line: &str| Project::with_env(format!("{KEY}={TOKEN}\n{line}")).agent();
    let gateway = "ANTHROPIC_BASE_URL=https://gw.test/v1";
    for refused in [
        project(gateway),
        project("ANTHROPIC_API_BASE=gw.test"),
        project("").file(".env.local", gateway),
    ] {
        assert!(refused.error().contains("export ANTHROPIC_BASE_URL"));
    }
    for taken in [
        project(gateway).export("ANTHROPIC_BASE_URL", "https://gw.test/v1"),
        project("ANTHROPIC_BASE_URL=https://model.test/"),
        project("").file(".env.production", gateway),
    ] {
        assert_eq!(model_key(&taken.open()), Some(TOKEN));
    }
    assert_eq!(
        model_key(&project(gateway).export(KEY, OTHER).open()),
        Some(OTHER)
    );
}
