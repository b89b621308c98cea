//! The auditor's checks, and the alerts that fail them. A `dir` of `None` is the current folder.

mod history;
mod witness;

use std::io::ErrorKind;
use std::path::Path;

use harness_audit::assess::{Genome, Score, Survey, ThreatModel};
use harness_audit::{Baseline, Folder, Inspection, Options, Scan, Severity};
use harness_proto::{Code, Error, Result, decode_text};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::history::{Comparison, Side, fleet, record, trend};
pub use self::witness::{signing_key, trusted_keys};
use crate::ops::input::read_bytes;

const MAX_SAVED_BYTES: usize = 64 << 20;

/// A check's result as MetaHarness's JSON, and the reasons for which it fails.
pub struct Outcome {
    pub data: Value,
    pub alerts: Vec<String>,
}

impl Outcome {
    pub fn status(&self) -> u8 {
        u8::from(!self.alerts.is_empty())
    }

    fn new(result: &impl Serialize, alerts: impl IntoIterator<Item = String>) -> Result<Self> {
        let data = serde_json::to_value(result).map_err(Error::internal)?;
        let mut outcome = Self { data, alerts: Vec::from_iter(alerts) };
        outcome.data["alert"] = json!({"triggered": !outcome.alerts.is_empty(), "reasons": outcome.alerts});
        outcome.data["exitCode"] = outcome.status().into();
        Ok(outcome)
    }
}

pub fn inspect(dir: Option<&Path>, options: &Options) -> Result<Inspection> {
    Inspection::of(open(dir)?, options)
}

pub fn scan(dir: Option<&Path>, options: &Options, fail_on: Option<Severity>) -> Result<(Scan, Outcome)> {
    let scan = inspect(dir, options)?.scan;
    Outcome::new(&scan, severity_alert(scan.worst, fail_on)).map(|outcome| (scan, outcome))
}

pub fn threat_model(
    dir: Option<&Path>,
    options: &Options,
    fail_on: Option<Severity>,
) -> Result<(ThreatModel, Outcome)> {
    let model = ThreatModel::of(&Survey::of(&inspect(dir, options)?));
    Outcome::new(&model, severity_alert(model.worst, fail_on)).map(|outcome| (model, outcome))
}

/// With `constraints`, each hard constraint that doesn't hold is an alert. `top` limits the archetypes listed.
pub fn score(
    dir: Option<&Path>,
    options: &Options,
    least_fit: Option<f64>,
    constraints: bool,
    top: Option<usize>,
) -> Result<(Score, Outcome)> {
    let floor = within(least_fit, 100.0, "--alert-on-fit-below")?;
    let mut score = Score::of(&Survey::of(&inspect(dir, options)?));
    score.candidates.truncate(top.unwrap_or(usize::MAX));
    let fit = score.harness_fit;
    let low = floor
        .filter(|floor| f64::from(fit) < *floor)
        .map(|floor| format!("harnessFit is {fit}, which is below {floor}"));
    let broken = score
        .constraints
        .iter()
        .filter(|(_, holds)| constraints && !**holds)
        .map(|(id, _)| format!("{id} does not hold"));
    Outcome::new(&score, broken.chain(low)).map(|outcome| (score, outcome))
}

pub fn genome(dir: Option<&Path>, options: &Options, most_risk: Option<f64>) -> Result<(Genome, Outcome)> {
    let ceiling = within(most_risk, 1.0, "--alert-on-risk-above")?;
    let genome = Genome::of(&Survey::of(&inspect(dir, options)?));
    let risk = genome.risk_score;
    let high = ceiling
        .filter(|ceiling| risk > *ceiling)
        .map(|ceiling| format!("risk_score is {risk}, which is above {ceiling}"));
    Outcome::new(&genome, high).map(|outcome| (genome, outcome))
}

/// Reads the output of an earlier `scan --json`.
pub fn read_baseline(file: &Path) -> Result<Baseline> {
    Baseline::read(&read_saved(file)?).map_err(|error| error.context(file.display()))
}

fn open(dir: Option<&Path>) -> Result<Folder> {
    Folder::open(dir.unwrap_or(Path::new(".")))
}

fn severity_alert(worst: Severity, fail_on: Option<Severity>) -> Option<String> {
    fail_on
        .filter(|least| worst >= *least)
        .map(|least| format!("the worst finding is {worst}, and the threshold is {least}"))
}

/// A bound out of range, or NaN, would give an alert that can never go off.
fn within(bound: Option<f64>, most: f64, flag: &str) -> Result<Option<f64>> {
    match bound {
        Some(bound) if !(0.0..=most).contains(&bound) => {
            Err(Error::invalid(format!("{flag} can't be {bound}"), format!("Give a number from 0 to {most}.")))
        }
        bound => Ok(bound),
    }
}

/// The JSON that an earlier command printed. `-` is standard input.
fn read_saved(file: &Path) -> Result<Value> {
    let unreadable = |cause: std::io::Error| {
        let code = if cause.kind() == ErrorKind::NotFound { Code::NotFound } else { Code::InvalidRequest };
        code.error(format!("can't read {}: {cause}", file.display()), "Name a file of JSON in UTF-8.")
    };
    let bytes = read_bytes(file, MAX_SAVED_BYTES).map_err(unreadable)?;
    Error::at_most(MAX_SAVED_BYTES, bytes.len(), "bytes in a saved audit")?;
    serde_json::from_str(&decode_text(&bytes).map_err(unreadable)?).map_err(|cause| {
        Error::invalid(format!("{} is not JSON: {cause}", file.display()), "Save the output of --json.")
    })
}
