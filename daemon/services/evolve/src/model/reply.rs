//! What a model answered, and how many tokens a text takes.

use std::fmt;

use harness_proto::board::work::TokenCounts;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cost::{Cost, Tariff};
use crate::tokens::{BYTES_PER_TOKEN, tokens_in};

#[derive(Clone, Serialize, Deserialize)]
pub struct Reply {
    pub text: Result<String, NoText>,
    pub tokens: u64,
    pub cost: Cost,
}

/// Why a call gave no whole text.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NoText {
    CutOff,
    Failed(String),
}

impl Reply {
    pub fn priced(text: Result<String, NoText>, tariff: Tariff, input: u64, output: u64) -> Self {
        Self { text, tokens: input + output, cost: tariff.cost(TokenCounts { input, cached: 0, output }) }
    }

    /// Reads a chat completion.
    pub fn read(body: &[u8], prompt: &str, tariff: Tariff) -> Self {
        let whole: Value = serde_json::from_slice(body).unwrap_or_default();
        let choice = &whole["choices"][0];
        let text = match choice["message"]["content"].as_str() {
            _ if choice["finish_reason"] == "length" => Err(NoText::CutOff),
            Some(text) => Ok(text.to_owned()),
            None => Err(NoText::Failed("it is not a chat completion".into())),
        };
        // A server that counts nothing must not get round the budget.
        let counted = |field| whole["usage"][field].as_u64().filter(|n| *n > 0).map(|n| n.min(u32::MAX.into()));
        let input = counted("prompt_tokens").unwrap_or_else(|| tokens_in(prompt).into());
        let output = counted("completion_tokens").unwrap_or((body.len() / BYTES_PER_TOKEN) as u64);
        // Some count a model's thoughts only in the total.
        Self::priced(text, tariff, input, output.max(counted("total_tokens").unwrap_or(0).saturating_sub(input)))
    }
}

impl fmt::Display for NoText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutOff => f.write_str("it was cut off at `max_tokens`"),
            Self::Failed(reason) => f.write_str(reason),
        }
    }
}
