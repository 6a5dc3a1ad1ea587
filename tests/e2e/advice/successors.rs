//! What happens when a provider no longer has a model.

use serde_json::{Value, json};

use ftl_core::domain::provider::{self, ProviderFacts};

use super::bench::Bench;
use super::mock::Answer;
use super::requests::{advice, assert_failed, error, opinion, respond, reviewed_by};
use super::tester::RIGHT;
use crate::support::made_up;

/// A provider that refuses its default model with `refusal`, and answers `list` for its models.
fn without_default(provider: &'static ProviderFacts, refusal: (u16, &str), list: Answer) -> Bench {
    let refusal = error(refusal.0, &refusal.1.replace("NAME", provider.small_model));
    reviewed_by(provider, move |request| {
        if request.body.is_empty() {
            list.clone()
        } else if format!("{}{}", request.path, request.body).contains(provider.small_model) {
            refusal.clone()
        } else {
            opinion()
        }
    })
}

fn list_of(ids: &str) -> Answer {
    let models = ids.split(' ').map(|id| json!({"id": id}));
    respond(200, json!({"data": Value::from_iter(models)}))
}

#[test]
fn the_newest_small_model_takes_the_place_of_a_default_that_is_gone() {
    let geminis = [
        "gemini-9-pro",
        "gemini-8-flash-lite",
        "gemini-8-flash",
        "gemini-9-flash-tts",
    ];
    let geminis = geminis.map(|id| json!({"name": format!("models/{id}")}));
    for (provider, refusal, list, chosen) in [
        (
            &provider::ANTHROPIC,
            (404, "model: NAME"),
            list_of(
                "claude-opus-9 claude-3-5-haiku-20241022 claude-haiku-8-5 claude-haiku-8-20290101",
            ),
            "claude-haiku-8-5",
        ),
        (
            &provider::OPENAI,
            (
                404,
                "The model `NAME` does not exist or you do not have access to it.",
            ),
            list_of(
                "gpt-9 gpt-9-mini-audio gpt-8-nano gpt-8-mini-2029-01-01 gpt-8-mini gpt-9-mini?x",
            ),
            "gpt-8-mini",
        ),
        (
            &provider::GEMINI,
            (404, "models/NAME is not found for API version v1beta"),
            respond(200, json!({"models": geminis})),
            "gemini-8-flash",
        ),
        (
            &provider::OPENROUTER,
            (400, "NAME is not a valid model ID"),
            list_of(
                "other/claude-haiku-9 anthropic/claude-haiku-9:free anthropic/claude-haiku-8.5",
            ),
            "anthropic/claude-haiku-8.5",
        ),
    ] {
        let bench = without_default(provider, refusal, list);
        let chosen = format!("{}/{chosen}", provider.prefix);
        let said = format!("{} is gone, so FTL chose {chosen} ", provider.small_model);
        let advice = &bench.code("t", RIGHT).says(&said).json()["advice"];
        assert_eq!(
            [&advice["model"], &advice["summary"]],
            [&*chosen, "Adds clamp."]
        );
        let listing = &bench.mock.requests()[1];
        assert!(listing.path.split('?').next().unwrap().ends_with("/models"));
        assert!(
            listing
                .headers
                .values()
                .any(|value| value.ends_with(&made_up("model")))
        );
    }
}

#[test]
fn a_named_model_is_never_replaced_and_a_wrong_address_is_no_retirement() {
    let anthropic = &provider::ANTHROPIC;
    let list = || list_of("claude-haiku-8");
    let named = without_default(anthropic, (404, "model: NAME"), list());
    let named = named.with("reviewer", anthropic.small_model);
    for bench in [named, without_default(anthropic, (404, "no route"), list())] {
        assert_failed(&advice(&bench, "t"), "404");
        assert_eq!(bench.mock.requests().len(), 1);
    }
}

#[test]
fn with_no_small_model_to_pick_the_user_is_asked_to_name_one() {
    for (list, why) in [
        (
            list_of("claude-opus-9"),
            "lists no other small model; name another",
        ),
        (error(403, "denied"), "list of models cannot be read"),
    ] {
        let bench = without_default(&provider::ANTHROPIC, (404, "model: NAME"), list);
        assert_failed(&advice(&bench, "t"), why);
    }
}
