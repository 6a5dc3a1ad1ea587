mod binding;
mod credentials_file;
mod host;
mod labelled;
mod syntax;

use serde_json::{Value, json};

use super::*;
use crate::trusted::known::KnownValueKind;

const TOKEN: &str = concat!("q7Zk", "P0xW9mB2", "vT5nR8cY", "3dLa");
const OTHER: &str = concat!("h4Jd", "N1sE6uG3", "wK9bX2fM", "7pQz");
const KEY: &str = "ANTHROPIC_API_KEY";
const OAUTH: &str = "CLAUDE_CODE_OAUTH_TOKEN";

#[derive(Default)]
struct Project {
    files: Vec<EnvFile>,
    host_env: BTreeMap<String, String>,
    credentials: Credentials,
    settings: BTreeMap<String, SecretSetting>,
    shadow_env: Vec<String>,
    agent_env: Vec<String>,
    agent: Option<AgentKey>,
}

impl Project {
    fn with_env(content: impl Into<Vec<u8>>) -> Self {
        Self::default().file(".env", content)
    }

    fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        let path = RepoPath::new(path).unwrap();
        self.files.push(EnvFile::new(path, content.into()));
        self
    }

    fn settings(mut self, settings: Value) -> Self {
        self.settings = serde_json::from_value(settings).unwrap();
        self
    }

    fn export(mut self, name: &str, value: &str) -> Self {
        self.host_env.insert(name.into(), value.into());
        self
    }

    fn agent(mut self) -> Self {
        self.agent = Some(AgentKey {
            variables: vec![KEY.into(), OAUTH.into()],
            host: model_host(),
            gateway_variable: "ANTHROPIC_BASE_URL",
        });
        self
    }

    fn try_open(&self) -> Result<Vault, SecretsError> {
        Vault::open(&VaultSources {
            env_files: &self.files,
            host_env: &self.host_env,
            credentials: &self.credentials,
            settings: &self.settings,
            shadow_env: &self.shadow_env,
            agent_env: &self.agent_env,
            agent: self.agent.as_ref(),
            agent_variables: &[KEY, OAUTH],
        })
    }

    fn open(&self) -> Vault {
        self.try_open().unwrap()
    }

    fn error(&self) -> String {
        self.try_open().err().unwrap().to_string()
    }
}

fn model_host() -> Host {
    "model.test".parse().unwrap()
}

fn env(vault: &Vault) -> BTreeMap<String, String> {
    vault.environment().into_iter().collect()
}

/// Everything that the vault hands out.
fn output(vault: &Vault) -> String {
    let files: Vec<_> = vault
        .files()
        .into_iter()
        .map(|(_, text)| String::from_utf8(text).unwrap())
        .collect();
    json!([
        vault.environment(),
        files,
        vault.decisions(),
        vault.notices()
    ])
    .to_string()
}

fn model_key(vault: &Vault) -> Option<&str> {
    vault
        .secrets()
        .iter()
        .find_map(|secret| secret.reveal_to(&model_host(), 443))
}

#[test]
fn a_file_with_no_secret_enters_byte_for_byte_even_if_it_is_malformed() {
    for text in [
        "\u{feff}# Ports\r\n\r\nexport PORT = 3000 # web\r\nURL=$HOST/x\r\nBUILD_NUMBER\r\n",
        "OPTION_A: 1\nINVALID LINE\n",
    ] {
        assert_eq!(Project::with_env(text).open().files()[0].1, text.as_bytes());
    }
}

#[test]
fn a_file_with_a_secret_keeps_its_other_lines_and_its_committed_comments() {
    let text = format!(
        "# Payments\n# was swordfish\n\nexport PAY_KEY=\"{TOKEN}\" # live\nURL=$HOST/x\nCI\n"
    );
    let mut project = Project::with_env(text);
    project.files[0].committed = "# Payments\nPAY_KEY=\n".into();
    let vault = project.open();
    let shadow = &env(&vault)["PAY_KEY"];
    let expected = format!("# Payments\n\nexport PAY_KEY=\"{shadow}\"\nURL=$HOST/x\nCI\n");
    assert_eq!(String::from_utf8_lossy(&vault.files()[0].1), expected);
}

#[test]
fn a_default_from_the_example_file_is_not_searched_for_unless_it_looks_generated() {
    let text = format!(
        "A_SECRET=super-duper-secret-phrase\nB_SECRET={TOKEN}\nDB=postgres://a:Heron!Marsh62@db\n"
    );
    let mut project = Project::with_env(text.clone());
    let is_known =
        |project: &Project, text: &str| project.open().known().holds_real_value(text.as_bytes());
    assert!(is_known(&project, "super-duper-secret-phrase") && is_known(&project, "Heron!Marsh62"));
    project.files[0].committed = text;
    assert!(!is_known(
        &project,
        "super-duper-secret-phrase Heron!Marsh62"
    ));
    assert!(is_known(&project, TOKEN) && !output(&project.open()).contains("duper"));
}

#[test]
fn the_user_can_call_any_value_plain_but_an_agents_key() {
    let vault = Project::with_env(format!("MAP_KEY={TOKEN}\n{KEY}={OTHER}"))
        .settings(json!({"MAP_KEY": {"secret": false}, KEY: {"secret": false}}))
        .open();
    assert_eq!(env(&vault)["MAP_KEY"], TOKEN);
    let source = format!("api_token = '{TOKEN}'");
    assert_eq!(vault.known().mask(&source), source);
    assert!(!output(&vault).contains(OTHER));
}

#[test]
fn a_name_that_the_files_disagree_on_is_not_exported() {
    let vault =
        Project::with_env("DB=dev\nURL=pg://${DB}\nSAME=1\nMAIL=smtp\nPORT=1\nBLANK=\nKEPT=new")
            .file(".env.test", "DB=test\nSAME=1\nMAIL=")
            .file(".env.local", "BLANK=filled")
            .file(".env.bak", "KEPT=old")
            .file("api/.env", "PORT=2")
            .open();
    assert_eq!(
        json!(env(&vault)),
        json!({"BLANK": "filled", "KEPT": "new", "SAME": "1"})
    );
}

#[test]
fn plain_settings_pass_and_doubt_means_shadow() {
    let treatment = |line: &str| Project::with_env(line).open().decisions()[0].treatment;
    for plain in [
        "PORT=3000",
        "DEBUG=true",
        "NODE_ENV=development",
        "APP_NAME=My Little Shop Front",
        "HOST=127.0.0.1",
        "AWS_REGION=eu-west-1",
        "MODEL=gpt-4o-mini",
        "API=https://api.example.test/v1?page=2",
        "DB=db.sqlite3",
        "NEXTAUTH_URL=http://localhost:3000",
        "DATABASE_URL=postgres://app@localhost/app_dev",
        "MAX_TOKENS=4096",
        "AUTH_ENABLED=false",
        "UPLOADS=/var/lib/shop/uploads",
        "KEYBOARD=dvorak",
        "CACHE=localhost:6379",
        "API_KEY=",
        "URL=postgres://${DB_USER}:${DB_PASS}@db/app",
        "AUTHOR=Ada",
        "LANGUAGE_CODE=en-us",
        "EMAIL=ada@example.test",
        "LIB=https://cdn.example.test/lib@2/lib.js",
        "TYPES=./node_modules/@types",
    ] {
        assert_eq!(treatment(plain), Treatment::Plain, "{plain}");
    }
    for secret in [
        "PGPASSWORD=postgres",
        "pin=1234",
        "ApiKey=abc",
        "DB_PASS=3000",
        "MYSTERY=abc123xyz",
        "ADMIN=root:fish",
        "DB=oracle://scott/tiger@db.test",
        "DB=scott/tiger@db",
        "DB_PSWD=Hunter22",
        "ACCESS_CODE=48291736",
        "API=https://api.x.test/v1?code=abcdefghijklmno",
        "CONN=Server=db;Password=fish",
        "PHRASE=correct horse battery staple",
        "CARD=4000111122223333",
        "SLACK_WEBHOOK_URL=https://hooks.example.test/a/b",
        "URL=https://example.test/?token=abc",
        "URL=postgres://app:pa/ss@db/app",
        "URL=jdbc:mysql://db/app?password=fish",
        &format!("APP_NAME={TOKEN}"),
        &format!("URL=https://example.test:{TOKEN}"),
        &format!("RPC=https://example.test/v2/{TOKEN}"),
    ] {
        assert_eq!(treatment(secret), Treatment::Shadowed, "{secret}");
    }
}

#[test]
fn only_real_secrets_are_looked_for_in_other_files() {
    let ordinary = [
        "shop-assets-production",
        "./config/service-account.json",
        "your-api-key-goes-here",
    ];
    let vault = Project::with_env(format!(
        "ASSETS={}\nKEY_FILE={}\nAPI_KEY={}\nX={TOKEN}",
        ordinary[0], ordinary[1], ordinary[2]
    ))
    .open();
    let shadowed = env(&vault)
        .into_iter()
        .filter(|(_, value)| value.starts_with("ftl_shadow_"));
    assert_eq!(
        Vec::from_iter(shadowed.map(|(name, _)| name)),
        ["API_KEY", "X"]
    );
    assert!(
        !vault
            .known()
            .holds_real_value(ordinary.join(" ").as_bytes())
    );
    assert!(vault.known().holds_real_value(TOKEN.as_bytes()));
}

#[test]
fn a_url_loses_only_its_password() {
    let project = Project::with_env(format!(
        "DB=postgres://app:{TOKEN}%40x@localhost/app\nDSN=https://{OTHER}@errors.test/7"
    ));
    let vault = project
        .settings(json!({"DB": {"hosts": ["model.test"]}}))
        .open();
    let shadows: Vec<_> = vault.secrets().iter().map(Secret::shadow).collect();
    assert_eq!(
        env(&vault)["DB"],
        format!("postgres://app:{}@localhost/app", shadows[0])
    );
    assert_eq!(
        env(&vault)["DSN"],
        format!("https://{}@errors.test/7", shadows[1])
    );
    assert_eq!(model_key(&vault), Some(&*format!("{TOKEN}@x")));
    assert_eq!(vault.decisions()[0].local_port, Some(5432));
}

#[test]
fn a_secret_is_not_let_in_under_another_name_or_in_a_comment() {
    let phrase = "purple-monkey-dishwasher";
    let vault = Project::with_env(format!(
        "# was {TOKEN}\nSECRET={phrase}\nAPP_NAME={phrase}\nURL=https://u:pw@a.test/{phrase}"
    ))
    .open();
    assert!(!output(&vault).contains(phrase) && !output(&vault).contains(TOKEN));
}

#[test]
fn each_file_keeps_its_place_and_the_root_fills_the_environment() {
    let mut project = Project::with_env(format!(
        "PORT=1\nA_KEY={TOKEN}\nSELF=http://localhost:${{PORT}}\nWHO=${{USER}}\nPATH=/x"
    ))
    .file(".env.local", "MODE=b")
    .file(
        ".env.production",
        format!("NODE_ENV=production\nB_KEY={OTHER}"),
    )
    .file("api/.env", format!("A_KEY={TOKEN}\nNESTED=1"))
    .file("ops/.env", format!("C_KEY={OTHER}x\nHIDDEN=1"))
    .export("USER", "host-user");
    project.files[4].visible = false;
    let vault = project.open();
    let env = env(&vault);
    assert_eq!(
        Vec::from_iter(env.keys()),
        ["A_KEY", "B_KEY", "MODE", "PORT", "SELF"]
    );
    assert_eq!([&env["MODE"], &env["SELF"]], ["b", "http://localhost:1"]);
    let files = vault.files();
    assert_eq!(files.len(), 4);
    assert_eq!(
        files[3].1,
        format!("A_KEY={}\nNESTED=1", env["A_KEY"]).as_bytes()
    );
    assert!(
        regex::Regex::new("^ftl_shadow_a_key_[0-9a-f]{16}$")
            .unwrap()
            .is_match(&env["A_KEY"])
    );
    assert!(
        vault
            .known()
            .find(format!("{OTHER}x").as_bytes())
            .any(|found| found.name == "C_KEY")
    );
}

#[test]
fn pass_and_the_two_lists_override_the_decision_but_not_for_an_agents_key() {
    let mut project = Project::with_env(format!("DB_PASSWORD=it's\nPORT=3000\n{KEY}={TOKEN}\nCOPY={TOKEN}"))
        .settings(json!({"DB_PASSWORD": {"pass": true}, "PORT": {"pass": false}, KEY: {"pass": true}, "COPY": {"pass": true}}))
        .export("FORWARDED", "a'b").export("SHADOWED", "word").export("UNLISTED", "x").export(OAUTH, OTHER);
    project.agent_env = vec!["FORWARDED".into(), OAUTH.into(), "MISSING".into()];
    project.shadow_env = vec!["SHADOWED".into()];
    let vault = project.open();
    let (real, shadowed): (Vec<_>, Vec<_>) = env(&vault)
        .into_iter()
        .partition(|(_, value)| !value.starts_with("ftl_shadow_"));
    assert_eq!(
        json!(real),
        json!([["DB_PASSWORD", "it's"], ["FORWARDED", "a'b"]])
    );
    assert_eq!(
        Vec::from_iter(shadowed.iter().map(|(name, _)| name)),
        [KEY, OAUTH, "COPY", "PORT", "SHADOWED"]
    );
    let output = output(&vault);
    assert!(!output.contains(TOKEN) && !output.contains(OTHER));
    assert!(
        output.contains("FORWARDED enters the sandbox with its real value")
            && output.contains("lists MISSING")
    );
}

#[test]
fn the_agents_key_comes_from_the_environment_then_credentials_then_an_untracked_file() {
    let home = tempfile::tempdir().unwrap();
    Credentials::save(home.path(), KEY, "saved").unwrap();
    let mut project = Project::with_env(format!("{KEY}={TOKEN}"))
        .file("api/.env", format!("{KEY}={OTHER}"))
        .agent();
    project.files[0].tracked = true;
    assert!(project.error().contains("git tracks that file"));
    project.files[0].tracked = false;
    assert_eq!(model_key(&project.open()), Some(TOKEN));

    project.credentials = Credentials::load(home.path()).unwrap();
    let vault = project.open();
    assert_eq!(model_key(&vault), Some("saved"));
    assert_eq!(
        vault.files()[0].1,
        format!("{KEY}={}", env(&vault)[KEY]).as_bytes()
    );

    let vault = project.export(OAUTH, "exported\n").open();
    assert_eq!(model_key(&vault), Some("exported"));
    assert_eq!(Vec::from_iter(env(&vault).keys()), [OAUTH]);
}

#[test]
fn with_no_agent_its_key_is_known_but_absent() {
    let vault = Project::default().export(KEY, TOKEN).open();
    assert!(vault.known().holds_real_value(TOKEN.as_bytes()));
    assert_eq!((vault.environment(), model_key(&vault)), (vec![], None));
}

#[test]
fn a_shaped_shadow_looks_like_the_token_and_is_known_to_a_later_run() {
    let prefix = concat!("sk_", "test_");
    let project = |token| {
        Project::with_env(format!("PAY={prefix}{token}")).settings(json!({"PAY": {"shape": true}}))
    };
    let vault = project(TOKEN).open();
    let shadow = &env(&vault)["PAY"];
    assert!(
        shadow.starts_with(prefix)
            && shadow.len() == prefix.len() + TOKEN.len()
            && !shadow.contains(&TOKEN[..4])
    );
    let later = project(OTHER).open();
    assert_eq!(
        later.known().find(shadow.as_bytes()).next().unwrap().kind,
        KnownValueKind::Shadow
    );
    let decision = &vault.decisions()[0];
    assert_eq!(
        (
            decision.hosts.len(),
            decision.suggested_hosts[0].to_string()
        ),
        (0, "api.stripe.com".into())
    );
}

#[test]
fn bad_settings_say_what_to_write() {
    let error = |setting| {
        serde_json::from_value::<SecretSetting>(setting)
            .unwrap_err()
            .to_string()
    };
    assert!(error(json!({"in": ["cookie"]})).contains("`header:NAME`"));
    assert!(error(json!({"hosts": ["https://a.test"]})).contains("no scheme"));
}

#[test]
fn a_lone_login_in_a_url_is_a_token_unless_it_is_plainly_a_name() {
    let vault = Project::with_env(format!(
        "A=nats://{TOKEN}@mq.test:4222\nB=redis://swordfish@cache.test\nC=wss://{OTHER}@feed.test\n\
         D=postgres://app_user@db.test/app\nE=ssh://git@code.test/app.git\n"
    ));
    let treatments = vault
        .open()
        .decisions()
        .into_iter()
        .map(|one| one.treatment);
    let expected = [
        [Treatment::PasswordShadowed; 3].as_slice(),
        &[Treatment::Plain; 2],
    ]
    .concat();
    assert_eq!(treatments.collect::<Vec<_>>(), expected);
}

#[test]
fn a_wildcard_is_suggested_only_as_the_projects_own_host() {
    let suggested = |more: &str| {
        let vault = Project::with_env(format!("SUPABASE_KEY={TOKEN}\n{more}")).open();
        json!(vault.decisions()[0].suggested_hosts)
    };
    assert_eq!(
        suggested("SUPABASE_URL=https://mine.supabase.co"),
        json!(["mine.supabase.co"])
    );
    assert_eq!(suggested("SUPABASE_URL=https://elsewhere.test"), json!([]));
}
