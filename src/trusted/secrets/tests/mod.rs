mod binding;
mod host;
mod labelled;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;
use crate::trusted::known::Kind;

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
        Vault::open(&Sources {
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

fn parse(content: impl Into<Vec<u8>>) -> Vec<(String, String)> {
    let contents = env_file::parse(&content.into());
    assert_eq!(contents.problem, None);
    let entries = contents.entries.into_iter();
    entries.map(|entry| (entry.name, entry.value)).collect()
}

#[test]
fn env_files_are_read_as_people_save_them() {
    let text = "# old\nexport Z = pa$word\nB=\"a#b=c\" # note\nC='it \"is\"'\nD=two words  \nE=C:\\dir\\x\n\
                F={\"k\":\"v\"}\nG=\"one\ntwo\"\nH=${HOME}\nI=a#b\nJ=\nK= # none\n";
    let expected = [
        ("Z", "pa$word"),
        ("B", "a#b=c"),
        ("C", "it \"is\""),
        ("D", "two words"),
        ("E", "C:\\dir\\x"),
        ("F", "{\"k\":\"v\"}"),
        ("G", "one\ntwo"),
        ("H", "${HOME}"),
        ("I", "a#b"),
        ("J", ""),
        ("K", ""),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.into(), windows.into_bytes(), utf16] {
        assert_eq!(parse(saved), expected);
    }
}

#[test]
fn any_value_survives_being_written_back() {
    let mut random = fastrand::Rng::with_seed(5);
    let alphabet: Vec<char> = "an \t\n\r'\"\\$#{}=é`".chars().collect();
    for _ in 0..3000 {
        let value: String = (0..random.usize(..8))
            .map(|_| alphabet[random.usize(..alphabet.len())])
            .collect();
        assert_eq!(parse(env_file::render("A", &value)), [("A".into(), value)]);
    }
}

#[test]
fn an_ambiguous_line_is_named_by_number_and_never_quoted() {
    for line in [
        TOKEN.to_owned(),
        format!("B=\"{TOKEN}"),
        format!("B='{TOKEN}' x"),
        format!("B=#{TOKEN}"),
        format!("B: {TOKEN}"),
        format!("{TOKEN}=="),
        format!("{TOKEN}+/x=1"),
    ] {
        let vault = Project::with_env(format!("A=1\n{line}\nLAST_KEY={OTHER}\n")).open();
        let output = output(&vault);
        assert!(vault.notices()[0].starts_with(".env, line 2: "), "{output}");
        assert!(
            !output.contains(TOKEN) && vault.files().is_empty() && env(&vault).is_empty(),
            "{output}"
        );
        assert!(vault.known().holds_real_value(OTHER.as_bytes()), "{line}");
        assert!(vault.known().holds_real_value(line.as_bytes()), "{line}");
    }
    assert!(Project::with_env(b"A=caf\xe9").open().notices()[0].contains("UTF-8"));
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
        Kind::Shadow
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
fn saving_a_credential_keeps_the_rest_of_the_file_and_makes_it_private() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("credentials");
    fs::write(&path, "\u{feff}# mine\r\n A = x=1 \r\nB=1\r\nA=2\r\n").unwrap();
    assert_eq!(
        Credentials::load(home.path()).unwrap().get("A"),
        Some("x=1")
    );
    Credentials::save(home.path(), "A", "new").unwrap();
    Credentials::save(home.path(), "C", "3").unwrap();
    assert!(Credentials::save(home.path(), "A=B", "1").is_err());
    assert!(Credentials::save(home.path(), "A", "1\nB=2").is_err());
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        "# mine\nA=new\nB=1\nC=3\n"
    );
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(home.path()), mode(&path)), (0o700, 0o600));

    fs::write(&path, format!("A=1\n{TOKEN}\n")).unwrap();
    let message = Credentials::load(home.path()).err().unwrap().to_string();
    assert!(message.contains("line 2") && !message.contains(TOKEN));
}

#[test]
fn credentials_may_be_quoted_exported_and_commented() {
    let home = tempfile::tempdir().unwrap();
    let text = "A=\"x y\" # note\nexport B='x#y'\nC=x#y # note\n";
    fs::write(home.path().join("credentials"), text).unwrap();
    let odd = ["'x'", "x #y", "\"x", "x' #y"];
    for (number, value) in odd.iter().enumerate() {
        Credentials::save(home.path(), &format!("D{number}"), value).unwrap();
    }
    let saved = Credentials::load(home.path()).unwrap();
    let values = Vec::from_iter(saved.iter().map(|(_, value)| value));
    assert_eq!(values, [&["x y", "x#y", "x#y"], &odd[..]].concat());
    fs::write(home.path().join("credentials"), "A=\"x\n").unwrap();
    assert!(Credentials::load(home.path()).is_err());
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

#[test]
fn lone_carriage_returns_end_lines_and_symbols_are_ordinary_text() {
    let content = "PORT=3000\rAPP_NAME='My\u{a0}App ✅'\rDEBUG=true\r";
    let files = Project::with_env(content).open().files();
    assert_eq!(files[0].1, content.as_bytes());
    assert_eq!(parse(content).len(), 3);

    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("credentials"), "# mine\rA=1\rB=2\r").unwrap();
    assert_eq!(Credentials::load(home.path()).unwrap().get("A"), Some("1"));
}

#[test]
fn references_cannot_grow_the_environment_past_its_limits() {
    let doubling = |lines| {
        let more = (1..=lines).map(|n| format!("V{n}=${{V{0}}}${{V{0}}}\n", n - 1));
        format!("V0=ab\n{}", more.collect::<String>())
    };
    assert_eq!(
        env(&Project::with_env(doubling(16)).open())["V16"].len(),
        128 << 10
    );
    assert!(
        Project::with_env(doubling(60))
            .error()
            .starts_with("V17 in .env is too large")
    );
    let copies: String = (1..20).map(|n| format!("W{n}=${{V16}}\n")).collect();
    assert!(
        Project::with_env(doubling(16) + &copies)
            .error()
            .starts_with("W7 in .env")
    );
}

#[test]
fn a_secret_is_not_taken_as_a_credentials_name() {
    let home = tempfile::tempdir().unwrap();
    for name in [TOKEN, &TOKEN.to_uppercase(), concat!("sk_", "live_", "abc")] {
        let message = Credentials::save(home.path(), name, "x")
            .unwrap_err()
            .to_string();
        assert!(message.contains("looks like a secret") && !message.contains(name));
    }
    for name in [KEY, "AUTH0CLIENT_SECRET", "npm_token"] {
        Credentials::save(home.path(), name, "x").unwrap();
    }
}
