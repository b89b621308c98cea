//! A repository's `.harness/evolve.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use harness_proto::api::Price;
use harness_proto::{Code, Error, RepoPath, Result, line_at};
use serde::Deserialize;

use crate::cost::{ASSUMED_PRICE, Tariff};
use crate::tokens::{tokens_in, tokens_to_rewrite};
use crate::{Surface, files};

pub const CONFIG_PATH: &str = ".harness/evolve.toml";
/// Where a run keeps its files.
pub const STORE_FOLDER: &str = ".metaharness";
const MAX_BYTES: usize = 64 << 10;
const MIN_REPLY_TOKENS: u32 = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub surfaces: BTreeMap<Surface, Inside>,
    pub evaluator: Evaluator,
    #[serde(default)]
    pub agent: Agent,
    #[serde(default)]
    pub sandbox: Extras,
    /// What stands in for a surface in the vanilla arm. The rest are emptied.
    #[serde(default)]
    pub vanilla: BTreeMap<Surface, Inside>,
    #[serde(default)]
    pub model: Endpoint,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evaluator {
    pub command: Argv,
    pub tasks: Inside,
    /// More files of the evaluator's than its command names.
    #[serde(default)]
    pub protect: Vec<Inside>,
    /// The cost of one evaluation, for the plan and for an evaluator that reports none.
    pub cost_usd: Option<Usd>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub command: Option<Argv>,
    /// Fields of a task that only the evaluator gets.
    pub hide: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Extras {
    pub read: Vec<String>,
    pub env: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoint {
    pub endpoint: Option<String>,
    pub name: Option<String>,
    pub max_tokens: Option<std::num::NonZeroU32>,
    pub input_usd_per_million: Option<Usd>,
    pub output_usd_per_million: Option<Usd>,
}

/// A path from the repository's root.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Inside(pub RepoPath);

/// A program and its arguments. No shell reads them.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Argv(pub Vec<String>);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Usd(pub f64);

impl Config {
    pub fn load(root: &Path) -> Result<Self> {
        let path = root.join(CONFIG_PATH);
        if !path.exists() {
            let message = format!("{} has no {CONFIG_PATH}", root.display());
            return Err(Code::NotFound.error(message, "`harnessctl evolve init` writes one."));
        }
        let text = files::read_text(&path, MAX_BYTES)?;
        toml::from_str(&text).map_err(|cause| {
            let line = cause.span().map_or(1, |span| line_at(&text, span.start));
            wrong(cause.message()).at_line(line).context(CONFIG_PATH)
        })
    }
}

impl Endpoint {
    /// The limit on a reply that rewrites `text`. The default has room for it to grow, and for a model to think first.
    pub fn reply_tokens(&self, text: &str, cut_offs: u32) -> u32 {
        let usual = MIN_REPLY_TOKENS.max(tokens_in(text) * 3 / 2 + MIN_REPLY_TOKENS / 2);
        let for_thoughts = 2 * MIN_REPLY_TOKENS * cut_offs.min(3);
        self.max_tokens.map_or(usual + for_thoughts, Into::into)
    }

    pub fn can_rewrite(&self, text: &str) -> bool {
        self.reply_tokens(text, 0) >= tokens_to_rewrite(text)
    }

    pub fn tariff(&self) -> Tariff {
        let input = self.input_usd_per_million.map_or(ASSUMED_PRICE.input, |usd| usd.0);
        let output = self.output_usd_per_million.map_or(ASSUMED_PRICE.output, |usd| usd.0);
        let is_assumed = self.input_usd_per_million.is_none() || self.output_usd_per_million.is_none();
        Tariff { price: Price { input, cached: input, output }, is_assumed }
    }
}

pub fn wrong(message: impl Into<String>) -> Error {
    Code::InvalidConfig.error(message, format!("docs/evolve.md describes {CONFIG_PATH}."))
}

impl TryFrom<String> for Inside {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.trim_start_matches("./").trim_end_matches('/').parse().map(Self)
    }
}

impl TryFrom<Vec<String>> for Argv {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        let has_program = words.first().is_some_and(|program| !program.is_empty());
        if has_program { Ok(Self(words)) } else { Err("a command needs at least a program") }
    }
}

impl TryFrom<f64> for Usd {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        if (0.0..=1e6).contains(&amount) {
            Ok(Self(amount.abs()))
        } else {
            Err("a cost is from 0 to a million dollars")
        }
    }
}
