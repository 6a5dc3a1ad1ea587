use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;
use crate::trusted::known::KnownValueKind;

const SHADOW: &str = concat!("ftl_shadow_", "api_key_", "0123456789abcdef");
const SHAPED: &str = "a-shadow-in-disguise";
const REAL: &str = "made up/value>>>???~~~";

fn project() -> Case {
    let mut project = case();
    let values = [
        ("DB", KnownValueKind::Real, REAL),
        ("PAY", KnownValueKind::Shadow, SHAPED),
    ];
    project.context.known =
        KnownSecrets::new(values.map(|(name, kind, value)| (name, kind, value.as_bytes())));
    project
}

fn spellings(secret: &str) -> Vec<String> {
    let url = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let mut all = vec![
        secret.to_owned(),
        hex::encode(secret),
        format!("a{}", hex::encode_upper(secret)),
    ];
    all.extend([
        url(secret),
        url(secret).replace("%20", "+"),
        url(&STANDARD.encode(secret)),
    ]);
    for before in ["", "u:", "user"] {
        let value = format!("{before}{secret}");
        let wrapped = STANDARD.encode(&value);
        all.push(format!("{}\r\n  {}", &wrapped[..13], &wrapped[13..]));
        all.extend([wrapped, format!("x{}", URL_SAFE_NO_PAD.encode(&value))]);
    }
    all
}

#[test]
fn a_secret_blocks_in_every_encoding() {
    for (secret, rule) in [(SHADOW, "shadow"), (SHAPED, "shadow"), (REAL, "real")] {
        for spelling in spellings(secret) {
            let text = format!("first\nvalue = '{spelling}'\n");
            for content in [file(&text), file(utf16(&text))] {
                project()
                    .put("a", content)
                    .gives(&[&format!("a:2 {rule}-credential")]);
            }
        }
    }
    for twin in [
        "ftl_shadow_<name>_<16 hex>",
        &SHADOW[..SHADOW.len() - 1],
        &REAL[1..],
    ] {
        project()
            .put("a", file(spellings(twin).join(";\n")))
            .passes();
    }
}

#[test]
fn a_secret_of_many_lines_is_found_when_only_its_end_is_new() {
    let start = "a line of the value\n".repeat(200);
    let value = format!("{start}the end");
    let mut project = case();
    project.context.known = KnownSecrets::new([("PEM", KnownValueKind::Real, value.as_bytes())]);
    project
        .has("a", file(start))
        .put("a", file(value))
        .gives(&["a:1 real-credential"]);
}

#[test]
fn nothing_admits_a_block() {
    let project = project().policy(r#"{"allow": ["*"]}"#).allow("a");
    for content in [
        [PNG, SHADOW.as_bytes()].concat(),
        [PNG, &utf16(REAL)].concat(),
        [b"\xff\xfe", REAL.as_bytes()].concat(),
    ] {
        let patch = project.clone().put("a", file(content)).check();
        let levels: Vec<_> = patch
            .obstacles()
            .iter()
            .map(|finding| finding.level)
            .collect();
        assert_eq!(levels, [Level::Block]);
    }
}

#[test]
fn only_added_lines_count() {
    let filler = "an ordinary line\n".repeat(1000);
    let old = format!("{SHADOW}\n{filler}{filler}");
    let edited = |new: String| project().has("a", file(&old)).put("a", file(new));
    edited(old.replace('\n', "\r\n")).passes();
    edited(format!("{SHADOW}\n{filler}{SHADOW}\n{filler}")).gives(&["a:1002 shadow-credential"]);
    edited(format!("print({SHADOW})\n{filler}{filler}")).gives(&["a:1 shadow-credential"]);
    project().rename("a", "b", &old).passes();
    project().delete("a", file(&old)).passes();
    let flood = project().put("a", file(format!("{SHADOW}\n").repeat(500)));
    assert_eq!(flood.check().findings().len(), 20);
}

#[test]
fn names_targets_and_messages_are_searched_and_never_quoted() {
    let project = project()
        .add(&format!("{SHADOW}/a"))
        .add(REAL)
        .put("l", link(SHAPED));
    let mut findings = project.check().findings().to_vec();
    findings.extend(
        project
            .gate()
            .check_message(format!("Fix\n\n{REAL}").as_bytes()),
    );
    findings.retain(|finding| finding.level == Level::Block);
    assert_eq!(findings.len(), 4);
    assert_eq!((&findings[3].path, findings[3].line), (&None, Some(3)));
    for finding in findings {
        assert!(is_credential_rule(&finding.rule));
        assert!(
            [SHADOW, SHAPED, REAL]
                .iter()
                .all(|secret| !finding.message.contains(secret))
        );
    }
    assert_eq!(
        project
            .gate()
            .check_message(b"Stop calling git reset --hard"),
        []
    );
}

#[test]
fn token_formats_are_held_and_placeholders_are_not() {
    let begin = concat!("-----BEGIN RSA PRIVATE", " KEY-----");
    let rows = [
        ("private-key", format!("{begin}\n"), 64),
        ("private-key", format!("{begin}\\n"), 64),
        ("aws-key", "AKIA".into(), 16),
        ("anthropic-key", "sk-ant-api03-".into(), 95),
        ("openai-key", "sk-proj-".into(), 74),
        ("github-token", "ghp_".into(), 36),
        ("gitlab-token", "glpat-".into(), 20),
        ("google-key", "AIza".into(), 35),
        ("azure-key", "AccountKey=".into(), 86),
        ("slack-token", "xoxb-123-".into(), 24),
        ("stripe-key", "sk_live_".into(), 24),
        ("registry-token", "npm_".into(), 36),
        ("service-token", "hf_".into(), 34),
        ("url-password", "postgres://app:".into(), 16),
        ("assigned-secret", "\"client_secret\": \"".into(), 32),
        ("assigned-secret", "Authorization: Bearer ".into(), 32),
    ];
    for (rule, prefix, length) in rows {
        let with = |body: &str| case().put("a.yml", file(format!("token: {prefix}{body}=@db\n")));
        let body: String = "A1B2C3D4E5".chars().cycle().take(length).collect();
        with(&body).gives(&[&format!("a.yml:1 {rule}")]);
        with("...").passes();
        if rule != "private-key" {
            with(&"X".repeat(length)).passes();
        }
    }
    let code = "token = read_token_from_environment_v2()\nclass = 'task-list-item-with-a-very-long-name'\n";
    case().put("a.py", file(code)).passes();
}

#[test]
fn an_installation_token_in_the_form_of_a_jwt_is_held() {
    let token = format!("{}_1234_{}", "ghs", ["Zq7Lm2Vt9Rk4Pw8N"; 3].join("."));
    let found = |text: &str| case().gate().check_message(text.as_bytes());
    assert_eq!(found(&token)[0].rule.as_str(), "github-token");
    let bare = format!("{}_{}", "ghs", ["Zq7Lm2Vt9Rk4Pw8N-c5Hd"; 3].join("."));
    assert_eq!(found(&bare)[0].rule.as_str(), "github-token");
    assert!(found("ghs_installation_token_for_the_current_repository").is_empty());
}

#[test]
fn documented_prefixes_are_held_from_their_least_length() {
    let gitlab = "glpat- gloas- gldt- glrt- glrtr- glcbt- glptt- glft- glimt- glagent- glwt- glsoat- glffct-";
    let services = "hf_ gsk_ dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ shppa_ shpss_";
    let rows = [
        ("private-key", "AGE-SECRET-KEY-1 AGE-SECRET-KEY-PQ-1", 58),
        ("aws-key", "AKIA ABIA", 12),
        ("aws-key", "ASIA", 16),
        ("github-token", "github_pat_", 60),
        ("gitlab-token", gitlab, 20),
        ("google-key", "AIza", 35),
        ("slack-token", "xoxb-1- xoxe.xoxp-1- xapp-A1- xwfp-", 20),
        ("stripe-key", "rk_live_ rk_test_", 24),
        ("stripe-key", "whsec_+/", 30),
        ("registry-token", "npm_", 36),
        ("registry-token", "pypi-", 85),
        ("registry-token", "rubygems_", 32),
        ("registry-token", "dckr_pat_ dckr_oat_", 27),
        ("service-token", services, 32),
        ("service-token", "hvs. hvb. hvr.", 24),
    ];
    for (rule, prefixes, least) in rows {
        for prefix in prefixes.split(' ') {
            let with = |length| {
                let body: String = "0123456789".chars().cycle().take(length).collect();
                case().put("a", file(format!("{prefix}{body}\n")))
            };
            with(least - 1).passes();
            with(least).gives(&[&format!("a:1 {rule}")]);
            with(least + 40).gives(&[&format!("a:1 {rule}")]);
        }
    }
}

#[test]
fn names_that_start_like_a_token_pass() {
    for name in [
        "ASIAPACIFICREGION",
        "pypi-publish-with-a-trusted-publisher-on-every-tagged-release",
        "npm_package_config_registry_for_the_current_workspace",
        "hf_hub_download_with_retries_and_a_progress_bar",
        "xoxb-the-bot-credential-goes-on-this-line",
        "ghs_installation_for_this_repository.permissions.contents",
    ] {
        case().put("a", file(name)).passes();
    }
}
