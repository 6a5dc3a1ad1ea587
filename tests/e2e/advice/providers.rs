//! Which model is asked, where, and with which key.

use serde_json::json;

use ftl_core::domain::provider::OPENAI;

use super::bench::{Bench, TASK, assert_results};
use super::mock::{Answer, Mock};
use super::tester::{FILES, RIGHT, SUITE};
use crate::support::made_up;
use crate::support::server::Server;

fn keyless() -> Bench {
    let mut bench = Bench::new(FILES, &[SUITE]);
    bench.world.environment.remove("ANTHROPIC_API_KEY");
    bench
}

#[test]
fn each_provider_is_chosen_by_its_key_and_asked_in_its_own_way() {
    let gemini = "/models/gemini-flash-latest:generateContent";
    let openai = format!("openai/{}", OPENAI.small_model);
    for (variable, address, path, header, model) in [
        (
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            "/v1/messages",
            "x-api-key",
            "anthropic/claude-haiku-4-5-20251001",
        ),
        (
            "ANTHROPIC_AUTH_TOKEN",
            "ANTHROPIC_BASE_URL",
            "/v1/messages",
            "authorization",
            "anthropic/claude-haiku-4-5-20251001",
        ),
        (
            "OPENAI_API_KEY",
            "OPENAI_BASE_URL",
            "/chat/completions",
            "authorization",
            openai.as_str(),
        ),
        (
            "GEMINI_API_KEY",
            "GEMINI_API_BASE",
            gemini,
            "x-goog-api-key",
            "gemini/gemini-flash-latest",
        ),
        (
            "OPENROUTER_API_KEY",
            "OPENROUTER_API_BASE",
            "/chat/completions",
            "authorization",
            "openrouter/anthropic/claude-haiku-4.5",
        ),
        ("", "OLLAMA_API_BASE", "/api/chat", "", "ollama/qwen3:8b"),
    ] {
        let mut bench = keyless().with("tester", "");
        let key = made_up("model");
        bench
            .world
            .set(address, &format!("{}/gateway", bench.mock.url()));
        match variable {
            "" => bench = bench.with("reviewer", model).with("planner_model", model),
            _ => drop(bench.world.ftl(&["auth", variable, &key]).success()),
        }
        let advice = &bench.code("t", RIGHT).json()["advice"];
        assert_eq!(
            [&advice["model"], &advice["summary"]],
            [model, "Adds clamp."],
            "{advice}"
        );
        let asked = bench
            .world
            .ftl_with_input(&["review", "t"], "what does it do?\nq\n")
            .success();
        assert!(
            format!("{}{}", asked.stdout, asked.stderr).contains("My review: {"),
            "{model}: {}",
            asked.stderr
        );

        let [review, question] = &bench.mock.requests()[..] else {
            panic!("{model} was not asked twice");
        };
        assert_eq!(review.path, format!("/gateway{path}"));
        assert!(header.is_empty() || review.headers[header].ends_with(&key));
        assert!(
            format!("{}{}", review.path, review.body).contains(model.split_once('/').unwrap().1)
        );
        assert!(question.body.contains("what does it do?") && question.body.contains("+def clamp"));
    }
}

#[test]
fn an_untracked_env_file_gives_the_key_but_never_the_address() {
    let mut bench = keyless().with("tester", "");
    let key = made_up("model");
    let provider = Server::start(&bench.world, "api.anthropic.com", &key);
    let decoy = Mock::start(|_| unreachable!());
    bench.world.environment.remove("ANTHROPIC_BASE_URL");
    let bench = bench.with("network", provider.network());

    bench
        .world
        .commit(&[(".env.shared", &format!("ANTHROPIC_API_KEY={key}\n"))]);
    assert!(bench.code("tracked", RIGHT).says("no reviewer").json()["advice"].is_null());
    bench.world.write(
        ".env",
        format!(
            "ANTHROPIC_API_KEY={key}\nANTHROPIC_BASE_URL={}\n",
            decoy.url()
        ),
    );
    bench.code("gateway", RIGHT).says("may be a gateway's key");
    assert_eq!((decoy.requests().len(), provider.requests().len()), (0, 0));

    bench
        .world
        .write(".env", format!("ANTHROPIC_API_KEY={key}\n"));
    bench.code("untracked", RIGHT);
    assert!(provider.bodies().contains("+def clamp"));
}

#[test]
fn requests_take_the_hosts_proxy_and_roots() {
    let mut bench = Bench::new(FILES, &[SUITE]).with("tester", "");
    let proxy = Mock::start(|_| Answer::Raw(403, String::new(), String::new()));
    bench
        .world
        .set("ANTHROPIC_BASE_URL", "https://gateway.test");
    bench.world.set("HTTPS_PROXY", &proxy.url());
    bench.code("proxied", RIGHT).says("cannot be reached");
    assert_eq!(proxy.requests()[0].path, "gateway.test:443");

    let gateway = Server::start(&bench.world, "gateway.test", &made_up("anthropic"));
    let network = gateway.network();
    let mut bench = bench.with("network", json!({"connect_to": network["connect_to"]}));
    bench.code("untrusted", RIGHT).says("certificate");
    bench
        .world
        .set("SSL_CERT_FILE", network["extra_ca"].as_str().unwrap());
    bench.code("trusted", RIGHT);
    assert!(gateway.bodies().contains("+def clamp"));
}

#[test]
fn no_model_is_called_unless_one_is_wanted() {
    let bench = Bench::new(FILES, &[SUITE]);
    bench.world.task("command", RIGHT);
    bench.world.ftl(&["demo"]).success();
    bench.world.ftl(&["doctor"]);
    let bench = bench.with("tester", "").with("reviewer", json!(null));
    assert_results(&bench.code("off", RIGHT).json(), &[]);
    assert_eq!(bench.mock.requests().len(), 0);

    let bench = Bench::new(FILES, &[SUITE]);
    bench.hire(RIGHT);
    let ran = bench
        .world
        .ftl(&["code", TASK, "--no-tests", "--json", "--model", "haiku"])
        .success();
    assert_results(
        &ran.says("the reviewer is the agent's own model").json(),
        &[],
    );
    assert_eq!(
        (
            bench.mock.requests().len(),
            bench.mock.testers_prompts().len()
        ),
        (1, 0)
    );
}

#[test]
fn a_key_that_the_settings_give_to_another_host_is_not_sent_to_the_provider() {
    let mut bench = Bench::new(FILES, &[SUITE]).with("tester", "");
    let provider = Server::start(&bench.world, "api.anthropic.com", &made_up("anthropic"));
    bench.world.environment.remove("ANTHROPIC_BASE_URL");
    let bound = |hosts: &[&str]| json!({"ANTHROPIC_API_KEY": {"hosts": hosts}});
    let bench = bench
        .with("network", provider.network())
        .with("secrets", bound(&["other.test"]));
    bench.code("unasked", RIGHT).says("no reviewer");
    let bench = bench.with("reviewer", "claude-haiku-4-5");
    bench.code("named", RIGHT).says("to other hosts");

    let bench = bench.with("secrets", json!({}));
    let mut settings = bench.settings.clone();
    settings["agents"] = json!({"other": {"command": ["true"], "key": "ANTHROPIC_API_KEY", "hosts": ["other.test"]}});
    bench
        .world
        .write("../home/.ftl/config.json", settings.to_string());
    let asked = bench
        .world
        .ftl(&["run", "--name", "agents", "--", "touch", "a"]);
    asked.success().says("to other hosts");
    assert_eq!(provider.requests().len(), 0);

    let bench = bench.with("secrets", bound(&["other.test", "api.anthropic.com"]));
    bench.code("listed", RIGHT);
    assert!(provider.bodies().contains("+def clamp"));
}
