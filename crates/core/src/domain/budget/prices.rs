//! The prices of models, and how a model's name finds its price.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

const MILLION: f64 = 1e6;
/// What a write to the cache costs, as a multiple of the input price, if the price does not say.
const CACHE_WRITE_FACTOR: f64 = 1.25;
/// The same for a cache entry that lasts an hour.
const HOUR_CACHE_WRITE_FACTOR: f64 = 2.0;
const FAST_FACTOR: f64 = 2.0;

/// What may come before a `/` in a model's name without changing its price.
const ROUTE_PREFIXES: [&str; 9] = [
    "anthropic",
    "bedrock",
    "converse",
    "gemini",
    "google",
    "invoke",
    "models",
    "openai",
    "openrouter",
];
/// The makers whose models on Bedrock are in the table.
const BEDROCK_VENDORS: [&str; 2] = ["anthropic.", "amazon."];

/// If the file could not be read, no price would be known, and so no dollar budget would start.
static BUILT_IN: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("prices.toml")).unwrap_or_default());

#[derive(Default, Deserialize)]
struct Table {
    aliases: Vec<String>,
    models: BTreeMap<String, Price>,
}

/// The tokens of one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// All of the input, including what was read from the cache or written to it.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of `cache_write` that the provider keeps for an hour.
    pub cache_write_hour: u64,
    pub output: u64,
}

/// What a model costs, in dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    input: Amount,
    output: Amount,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_read: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_write: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    long: Option<LongPrice>,
    /// How many times as much a call costs that asks for fast or priority service.
    #[serde(skip_serializing_if = "Option::is_none")]
    fast: Option<Amount>,
}

/// The price of a whole call whose input has more than `above` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct LongPrice {
    above: u64,
    input: Amount,
    output: Amount,
}

/// A number that is finite and not negative.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Amount(f64);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = f64::deserialize(deserializer).ok();
        let number = number.filter(|number| number.is_finite() && *number >= 0.0);
        number
            .map(Self)
            .ok_or_else(|| D::Error::custom("give a number that is zero or more, such as 2.5"))
    }
}

impl Price {
    /// Returns what a call costs, in dollars.
    pub fn of(&self, tokens: Tokens, is_fast: bool) -> f64 {
        let long = self.long.filter(|long| tokens.input > long.above);
        let (Amount(input), Amount(output)) =
            long.map_or((self.input, self.output), |long| (long.input, long.output));
        // For a long input, the cache's prices rise as much as the input price does.
        let rise = if self.input.0 > 0.0 {
            input / self.input.0
        } else {
            1.0
        };
        let read = self.cache_read.map_or(input, |price| price.0 * rise);
        let write = self.cache_write.map(|price| price.0 * rise);
        let write = write.unwrap_or(input * CACHE_WRITE_FACTOR);

        let cached = tokens.cache_read.saturating_add(tokens.cache_write);
        let for_an_hour = tokens.cache_write_hour.min(tokens.cache_write);
        let parts = [
            (tokens.input.saturating_sub(cached), input),
            (tokens.cache_read, read),
            (tokens.cache_write - for_an_hour, write),
            (for_an_hour, write.max(input * HOUR_CACHE_WRITE_FACTOR)),
            (tokens.output, output),
        ];
        let sum: f64 = parts.iter().map(|&(count, each)| count as f64 * each).sum();
        let fast = self.fast.map_or(FAST_FACTOR, |factor| factor.0);
        let cost = if is_fast { sum * fast } else { sum };
        // JSON has no infinity.
        (cost / MILLION).min(f64::MAX)
    }

    fn times(self, factor: f64) -> Self {
        let scale = |amount: Amount| Amount(amount.0 * factor);
        Self {
            input: scale(self.input),
            output: scale(self.output),
            cache_read: self.cache_read.map(scale),
            cache_write: self.cache_write.map(scale),
            long: self.long.map(|long| LongPrice {
                input: scale(long.input),
                output: scale(long.output),
                ..long
            }),
            fast: self.fast,
        }
    }
}

/// The built-in prices, with the user's on top.
#[derive(Default)]
pub struct Prices {
    own: BTreeMap<String, Price>,
}

impl Prices {
    /// `own` is the `prices` setting.
    pub fn new(own: &BTreeMap<String, Price>) -> Self {
        let own = own.iter().map(|(name, price)| (plain(name), *price));
        Self { own: own.collect() }
    }

    /// Returns the price of `model`. A name never matches by its start alone: `gpt-5-pro` costs
    /// twelve times as much as `gpt-5`.
    pub fn find(&self, model: &str) -> Option<Price> {
        let names = spellings(&plain(model));
        let find_in = |table: &BTreeMap<String, Price>| {
            let mut names = names.iter();
            names.find_map(|(name, factor)| Some(table.get(name)?.times(*factor)))
        };
        find_in(&self.own).or_else(|| find_in(&BUILT_IN.models))
    }

    /// Whether `model` is a short name that an agent replaces before it calls the provider.
    pub fn is_alias(model: &str) -> bool {
        let model = plain(model);
        let name = model.trim_end_matches("[1m]");
        BUILT_IN.aliases.iter().any(|alias| alias == name)
    }
}

fn plain(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

/// Returns the names that a model's price may be listed under, from the most exact. Each has the
/// factor by which the model costs more than that listing.
fn spellings(model: &str) -> Vec<(String, f64)> {
    let mut names = vec![(model.to_owned(), 1.0)];
    let mut name = model.trim_end_matches("[1m]");
    names.push((name.into(), 1.0));
    // An application's own profile has an opaque id here, which matches nothing.
    if name.starts_with("arn:") {
        name = name.rsplit('/').next().unwrap_or(name);
        names.push((name.into(), 1.0));
    }
    while let Some((prefix, rest)) = name.split_once('/')
        && ROUTE_PREFIXES.contains(&prefix)
    {
        name = rest;
        names.push((name.into(), 1.0));
    }
    let (name, factor) = from_bedrock(name).unwrap_or((name, 1.0));
    for name in [name, without_date(name)] {
        names.push((name.into(), factor));
        // OpenRouter writes `claude-haiku-4.5`.
        if name.starts_with("claude-") {
            names.push((name.replace('.', "-"), factor));
        }
    }
    names
}

/// Turns an id such as `us.anthropic.claude-haiku-4-5-20251001-v1:0` into the maker's name for the
/// model, with the premium that Bedrock charges outside its global endpoint.
fn from_bedrock(id: &str) -> Option<(&str, f64)> {
    let mut vendors = BEDROCK_VENDORS.iter();
    let (region, name) = vendors.find_map(|vendor| id.split_once(vendor))?;
    let factor = match region {
        "global." => 1.0,
        "us-gov." => 1.2,
        "" | "us." | "eu." | "apac." | "au." | "ca." | "jp." => 1.1,
        _ => return None,
    };
    let mut versions = ["-v1:0", "-v1"].iter();
    let unversioned = versions.find_map(|version| name.strip_suffix(version));
    Some((unversioned.unwrap_or(name), factor))
}

/// Removes a date such as `-20251001` or `-2024-08-06` from the end of a name.
fn without_date(name: &str) -> &str {
    let strip = |shape: &str| {
        let (start, end) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits = |(byte, wanted): (u8, u8)| match wanted {
            b'#' => byte.is_ascii_digit(),
            _ => byte == wanted,
        };
        end.bytes().zip(shape.bytes()).all(fits).then_some(start)
    };
    let shapes = ["-20######", "@20######", "-20##-##-##"];
    shapes.into_iter().find_map(strip).unwrap_or(name)
}
