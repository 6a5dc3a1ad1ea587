use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::trusted::known::{KnownSecrets, KnownValueKind};
use crate::trusted::secrets::{Credentials, Vault, VaultOptions, VaultSources};

#[test]
fn a_seed_decides_the_shadows_and_the_value_does_not() {
    let shadows = |seed, value: &str| {
        let sources = VaultSources {
            env_files: &[],
            host_env: &[("API_KEY".into(), value.into())].into(),
            credentials: &Credentials::default(),
            settings: &Default::default(),
            shadow_env: &["API_KEY".into()],
            agent_env: &[],
            agent: None,
            agent_variables: &[],
        };
        let extras = VaultOptions {
            seed,
            ..VaultOptions::default()
        };
        Vault::open_with(&sources, &extras).unwrap().environment()
    };
    assert_eq!(shadows(Some("task"), "one"), shadows(Some("task"), "other"));
    assert_ne!(shadows(Some("task"), "one"), shadows(Some("next"), "one"));
    assert_ne!(shadows(None, "one"), shadows(None, "one"));
}

#[test]
fn masking_covers_each_encoding_and_keeps_the_lines() {
    let real = "made/up \"é\" 4f9Qz7\nsecond line 4f9Qz7";
    let shadow = "ftl_shadow_key_0123456789abcdef";
    let values = [
        ("KEY", KnownValueKind::Real, real.as_bytes()),
        ("KEY", KnownValueKind::Shadow, shadow.as_bytes()),
    ];
    let known = KnownSecrets::new(values);
    assert_eq!(
        known.mask(&format!("é{real}é{real}")),
        "é[secret KEY]\né[secret KEY]\n"
    );
    let in_url = percent_encoding::utf8_percent_encode(real, percent_encoding::NON_ALPHANUMERIC);
    for encoded in [
        serde_json::Value::from(real).to_string(),
        in_url.to_string(),
        hex::encode(real),
        STANDARD.encode(real),
        URL_SAFE_NO_PAD.encode(format!("u:{real}")),
    ] {
        let masked = known.mask(&format!("é {encoded} é"));
        assert!(
            masked.contains("[secret KEY]") && masked.len() < 26,
            "{masked}"
        );
    }
    assert_eq!(known.mask(shadow), shadow);
}
