//! Reads JSON Lines of prompts, with or without what each model made of them.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::{Error, Result, without_bom};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Catalog, Embedding, Fraction, Model, Query, Usd};

pub const MAX_ROWS: usize = 20_000;
pub const MAX_MODELS: usize = 32;
const HINT: &str = r#"Write one object a line: {"id": "a", "prompt": "...", "outcomes": {"MODEL": {"quality": 1, "cost_usd": 0.04}}}."#;

/// A prompt, and the results of the models that were tried on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Example {
    pub query: Query,
    pub results: BTreeMap<Model, Observed>,
    /// It came from a decision, and not from a file.
    pub logged: bool,
    /// Where it stands in the file that has just been read.
    #[serde(skip)]
    pub line: Option<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Observed {
    pub quality: f64,
    pub cost: f64,
    /// The chance that this model was tried on such a prompt.
    pub probability: f64,
}

/// A prompt to predict for.
pub struct Question {
    pub line: usize,
    /// The row's own, or else its line number.
    pub id: Value,
    pub query: Query,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Row<Outcomes, Scores> {
    id: Option<Value>,
    prompt: Option<String>,
    embedding: Option<Embedding>,
    outcomes: Option<Outcomes>,
    /// MetaHarness's form, which leaves costs to the configured prices.
    scores: Option<Scores>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `quality` and `cost_usd`")]
struct Outcome {
    quality: Fraction,
    #[serde(alias = "costUsd")]
    cost_usd: Option<Usd>,
}

type ByModel<T> = BTreeMap<Model, Option<T>>;

pub fn examples(text: &str, catalog: &Catalog) -> Result<Vec<Example>> {
    let mut spellings = BTreeMap::new();
    let mut first_embedding = None;
    let examples = read(text, |line, row: Row<ByModel<Outcome>, ByModel<Fraction>>| {
        let query = Query::new(&row.prompt.unwrap_or_default(), row.embedding)?;
        if let Some(embedding) = &query.embedding {
            let (size, line) = *first_embedding.get_or_insert((embedding.size(), line));
            embedding.check_size(size, &format!("that of line {line}"))?;
        }
        let scores = row.scores.into_iter().flatten();
        let scores = scores.map(|(model, score)| (model, score.map(|quality| Outcome { quality, cost_usd: None })));
        let mut results = BTreeMap::new();
        for (model, outcome) in scores.chain(row.outcomes.into_iter().flatten()) {
            let Some(Outcome { quality, cost_usd }) = outcome else { continue };
            let model = catalog.spelling(model);
            check_spelling(&mut spellings, &model)?;
            let cost = cost_usd.map(Usd::get).or_else(|| catalog.cost(&model, &query)).ok_or_else(|| {
                let hint = "Give its `cost_usd`, or its prices under [router.models] in config.toml.";
                Error::invalid(format!("{model} has no `cost_usd`, and no price is configured for it"), hint)
            })?;
            results.insert(model, Observed { quality: quality.get(), cost, probability: 1.0 });
        }
        if results.is_empty() {
            return Err(Error::invalid("the row has no `outcomes`", HINT));
        }
        Ok(Example { query, results, logged: false, line: Some(line) })
    })?;
    if examples.is_empty() { Err(Error::invalid("there are no rows", HINT)) } else { Ok(examples) }
}

pub fn questions(text: &str) -> Result<Vec<Question>> {
    read(text, |line, row: Row<serde::de::IgnoredAny, serde::de::IgnoredAny>| {
        let query = Query::new(&row.prompt.unwrap_or_default(), row.embedding)?;
        Ok(Question { line, id: row.id.unwrap_or(line.into()), query })
    })
}

/// The models that are still in use: those with a price, and those that the rows tried.
pub fn models_in_use(rows: &[Example], catalog: &Catalog) -> BTreeSet<Model> {
    let tried = || rows.iter().flat_map(|row| row.results.keys());
    tried().chain(catalog.or_default_models(tried()).0.keys()).cloned().collect()
}

/// Two spellings would be learnt as two models, each from part of the rows.
fn check_spelling(known: &mut BTreeMap<String, Model>, model: &Model) -> Result<()> {
    let first = known.entry(model.as_str().to_lowercase()).or_insert_with(|| model.clone());
    if first != model {
        return Err(Error::invalid(format!("{model} and {first} differ only in letter case"), "Spell it one way."));
    }
    Error::at_most(MAX_MODELS, known.len(), "models")
}

fn read<R: DeserializeOwned, T>(text: &str, mut convert: impl FnMut(usize, R) -> Result<T>) -> Result<Vec<T>> {
    // Files that were joined may each have had a BOM.
    let lines = (1..).zip(text.lines().map(|line| without_bom(line).trim()));
    let lines = lines.filter(|(_, text)| !text.is_empty());
    Error::at_most(MAX_ROWS, lines.clone().count(), "rows")?;
    let rows = lines.map(|(line, text)| parse(text).and_then(|row| convert(line, row)).map_err(|e| e.at_line(line)));
    rows.collect()
}

fn parse<R: DeserializeOwned>(text: &str) -> Result<R> {
    // The parser's own line number would always be 1.
    let fault = |cause: &serde_json::Error| cause.to_string().replace(" at line 1 column ", " at column ");
    if !text.starts_with('{') {
        return Err(Error::invalid("not a JSON object", HINT));
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let row =
        serde_path_to_error::deserialize(&mut parser).map_err(|cause| match cause.path().to_string().as_str() {
            "." | "?" => Error::invalid(fault(cause.inner()), HINT),
            path => Error::invalid(format!("`{path}`: {}", fault(cause.inner())), HINT),
        })?;
    parser.end().map_err(|cause| Error::invalid(fault(&cause), HINT))?;
    Ok(row)
}
