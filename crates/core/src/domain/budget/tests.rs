use serde_json::json;

use super::*;
use crate::domain::provider::TABLE;

/// Returns the cost in millionths of a dollar, which is exact enough to compare.
fn cost(prices: &Prices, model: &str, tokens: Tokens) -> Option<u64> {
    Some((prices.find(model)?.of(tokens, false) * 1e6).round() as u64)
}

fn input(input: u64) -> Tokens {
    Tokens {
        input,
        ..Tokens::default()
    }
}

#[test]
fn limits_are_read_as_people_type_them() {
    for (typed, amount) in [("5", 5.0), (" $0.50 ", 0.5), ("2$", 2.0)] {
        assert_eq!(parse_dollars(typed), Ok(amount));
    }
    for bad in ["", "$", "0", "-1", "NaN", "inf", "1e999", "1,5", "five"] {
        assert_eq!(parse_dollars(bad), Err(LimitError::Dollars), "{bad}");
    }
    for typed in [
        "1100000",
        "1,100,000",
        "1_100_000",
        "1100K",
        "1.1m",
        "1.1e6",
    ] {
        assert_eq!(parse_tokens(typed), Ok(1_100_000), "{typed}");
    }
    for bad in ["", "k", "0", "-5", "1.5", "1,5M", "NaN", "inf", "$5"] {
        assert_eq!(parse_tokens(bad), Err(LimitError::Tokens), "{bad}");
    }
}

#[test]
fn settings_are_checked_as_flags_are() {
    let read = serde_json::from_value::<Budget>;
    let budget = read(json!({"dollars": "$5", "tokens": 2e6})).unwrap();
    assert_eq!(
        (budget.dollars, budget.tokens),
        (Some(5.0), Some(2_000_000))
    );
    assert_eq!(read(json!(budget)).unwrap(), budget);
    assert!(read(json!(Budget::default())).unwrap().is_unlimited());
    for bad in [json!({"dollars": 0}), json!({"tokens": -1})] {
        assert!(read(bad).is_err());
    }
    assert!(serde_json::from_value::<Price>(json!({"input": -1, "output": 1})).is_err());
}

#[test]
fn every_default_model_has_a_price() {
    let defaults = TABLE
        .iter()
        .flat_map(|row| [row.agent_model, row.small_model]);
    for model in defaults.filter(|model| !model.is_empty()) {
        assert!(Prices::default().find(model).is_some(), "{model}");
    }
}

#[test]
fn a_name_finds_its_own_price_and_never_a_relatives() {
    let prices = Prices::default();
    for (model, expected) in [
        ("claude-haiku-4-5-20251001", Some(1000)),
        ("Anthropic/Claude-Haiku-4.5", Some(1000)),
        ("claude-sonnet-4-6[1m]", Some(3000)),
        (
            "global.anthropic.claude-haiku-4-5-20251001-v1:0",
            Some(1000),
        ),
        ("bedrock/eu.anthropic.claude-opus-4-6-v1", Some(5500)),
        (
            "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-5",
            Some(5500),
        ),
        ("claude-opus-4-20250514", Some(15000)),
        ("openrouter/openai/gpt-4o-2024-08-06", Some(2500)),
        ("gpt-4o-2024-05-13", Some(5000)),
        ("gpt-5-pro", Some(15000)),
        ("gpt-5-ultra", None),
        ("gpt-4o-audio-preview", None),
        ("ft:gpt-4o:acme", None),
        ("reseller/gpt-4o", None),
        ("claude-opus-4-99", None),
        ("é-20251001", None),
    ] {
        assert_eq!(cost(&prices, model, input(1000)), expected, "{model}");
    }
}

#[test]
fn the_setting_extends_and_overrides_the_table() {
    let own = json!({"Mine": {"input": 0, "output": 0}, "gpt-4o": {"input": 7, "output": 9}});
    let prices = Prices::new(&serde_json::from_value(own).unwrap());
    let costs = ["mine", "openai/gpt-4o-2024-05-13", "gpt-4o-mini"];
    let costs = costs.map(|model| cost(&prices, model, input(1000)));
    assert_eq!(costs, [Some(0), Some(7000), Some(150)]);
}

#[test]
fn the_cache_a_long_input_and_fast_service_have_their_own_prices() {
    let prices = Prices::default();
    let cached = Tokens {
        input: 1310,
        cache_read: 1000,
        cache_write: 300,
        cache_write_hour: 100,
        output: 7,
    };
    let expected = 10 + 100 + 250 + 200 + 35;
    assert_eq!(cost(&prices, "claude-haiku-4-5", cached), Some(expected));
    assert_eq!(cost(&prices, "gpt-6-sol", input(272_000)), Some(544_000));
    assert_eq!(cost(&prices, "gpt-6-sol", input(300_000)), Some(1_200_000));
    let price = prices.find("gpt-6-sol").unwrap();
    assert_eq!(price.of(cached, true), 2.0 * price.of(cached, false));
}
