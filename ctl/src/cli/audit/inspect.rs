//! The commands that read one folder, and need no daemon.

use std::io::Read;
use std::path::Path;

use harness_audit::assess::{Genome, Manifest, Score, Survey, ThreatModel};
use harness_audit::{Baseline, Confidence, Folder, Inspection, Options, Severity, pretty, sarif, sbom};
use harness_config::files::{Mode, write_atomic};
use harness_proto::{Code, Error, Result};
use serde_json::{Value, json};

use super::flags::{self, Common, Format, Level, Place, Threshold};
use super::{Answer, describe, diagnostics};
use crate::ops::session::Session;
use crate::output::{Report, count, good, plain};

const MAX_SAVED_BYTES: usize = 64 << 20;

pub fn scan(flags: &flags::Scan) -> Result<Answer> {
    let baseline = |file: &Path| Baseline::read(&saved(file)?).map_err(|error| error.context(file.display()));
    let options = Options {
        no_ignores: flags.common.no_ignores,
        baseline: flags.baseline.as_deref().map(baseline).transpose()?,
        min_severity: flags.min_severity.map(|level| level.among([Severity::Low, Severity::Medium, Severity::High])),
        min_confidence: flags
            .min_confidence
            .map(|level| level.among([Confidence::Low, Confidence::Medium, Confidence::High])),
    };
    let scan = Inspection::of(flags.common.place.open()?, &options)?.scan;
    let mut answer = Answer::new(&scan, diagnostics::scan(&scan))?.alert([flags.fail_on.reached_by(scan.worst)]);
    if flags.common.style.format == Some(Format::Sarif) {
        answer.data = sarif::log(&scan);
    }
    flags.common.keep(answer)
}

pub fn threat_model(flags: &flags::ThreatModel) -> Result<Answer> {
    let model = ThreatModel::of(&Survey::of(&flags.common.inspect()?));
    flags
        .common
        .keep(Answer::new(&model, describe::threat_model(&model))?.alert([flags.fail_on.reached_by(model.worst)]))
}

pub fn score(flags: &flags::Score) -> Result<Answer> {
    let floor = within(flags.alert_on_fit_below, 100.0, "--alert-on-fit-below")?;
    let mut score = Score::of(&Survey::of(&flags.common.inspect()?));
    score.candidates.truncate(flags.top.unwrap_or(usize::MAX));
    let fit = score.harness_fit;
    let low = floor
        .filter(|floor| f64::from(fit) < *floor)
        .map(|floor| format!("harnessFit is {fit}, which is below {floor}"));
    let broken = score
        .constraints
        .iter()
        .map(|(id, holds)| (flags.constraints && !holds).then(|| format!("{id} does not hold")));
    flags.common.keep(Answer::new(&score, describe::score(&score))?.alert(broken.chain([low])))
}

pub fn genome(flags: &flags::Genome) -> Result<Answer> {
    let ceiling = within(flags.alert_on_risk_above, 1.0, "--alert-on-risk-above")?;
    let genome = Genome::of(&Survey::of(&flags.common.inspect()?));
    let risk = genome.risk_score;
    let high = ceiling
        .filter(|ceiling| risk > *ceiling)
        .map(|ceiling| format!("risk_score is {risk}, which is above {ceiling}"));
    flags.common.keep(Answer::new(&genome, describe::genome(&genome))?.alert([high]))
}

pub fn manifest(flags: &flags::OiaManifest, session: &Session) -> Result<Answer> {
    let (common, inspection) = (&flags.common, flags.common.inspect()?);
    let survey = Survey::of(&inspection);
    let manifest = Manifest::of(&survey);
    let mut report = describe::manifest(&manifest);
    let is_json = session.output.json || common.bundle || common.style.format == Some(Format::Json);
    if flags.check {
        manifest.check(&survey)?;
        report = report.then([good("The saved manifest is up to date.")]);
    } else if !flags.dry_run && !is_json && common.out.is_none() {
        report = report.then([good("wrote"), plain(manifest.save(&survey)?.display())]);
    }
    common.keep(Answer::new(&manifest, report)?)
}

pub fn sbom(flags: &flags::Sbom) -> Result<Answer> {
    let document = sbom::document(&flags.place.inspect()?, flags.include_dev)?;
    let (text, packages) = (pretty(&document)?, document.package_count());
    let summary = count(packages, "package");
    match flags.out.as_ref().filter(|file| **file != Path::new("-")) {
        Some(file) => {
            write(file, &text)?;
            let report = Report::line([good("wrote"), plain(format_args!("{} ({summary})", file.display()))]);
            Answer::new(&json!({"file": file.to_string_lossy(), "packages": packages}), report)
        }
        None if flags.validate_only => {
            Answer::new(&json!({"valid": true, "packages": packages}), Report::line([good("read"), plain(summary)]))
        }
        None => Answer::new(&document, Report::verbatim(&text)),
    }
}

/// The JSON that an earlier command printed. `-` is standard input.
pub fn saved(file: &Path) -> Result<Value> {
    let mut text = String::new();
    let opened: std::io::Result<Box<dyn Read>> = if file == "-" {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(file).map(|file| Box::new(file) as _)
    };
    opened.and_then(|input| input.take(MAX_SAVED_BYTES as u64 + 1).read_to_string(&mut text)).map_err(|cause| {
        let code = if cause.kind() == std::io::ErrorKind::NotFound { Code::NotFound } else { Code::InvalidRequest };
        code.error(format!("can't read {}: {cause}", file.display()), "Name a file of JSON in UTF-8.")
    })?;
    Error::at_most(MAX_SAVED_BYTES, text.len(), "bytes in a saved audit")?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| {
        Error::invalid(format!("{} is not JSON: {cause}", file.display()), "Save the output of --json.")
    })
}

/// A bound out of range, or NaN, would make an alert that can never go off.
pub fn within(bound: Option<f64>, most: f64, flag: &str) -> Result<Option<f64>> {
    match bound {
        Some(bound) if !(0.0..=most).contains(&bound) => {
            Err(Error::invalid(format!("{flag} can't be {bound}"), format!("Give a number from 0 to {most}.")))
        }
        bound => Ok(bound),
    }
}

fn write(file: &Path, text: &str) -> Result<()> {
    write_atomic(file, text, Mode::KeepOr(0o666))
        .map_err(|cause| Error::invalid(format!("can't write {}: {cause}", file.display()), "Choose another place."))
}

impl Place {
    pub fn given(&self) -> Option<&Path> {
        self.dir.as_deref().or(self.path.as_deref())
    }

    pub fn open(&self) -> Result<Folder> {
        Folder::open(self.given().unwrap_or(Path::new(".")))
    }

    pub fn inspect(&self) -> Result<Inspection> {
        Inspection::of(self.open()?, &Options::default())
    }
}

impl Common {
    fn inspect(&self) -> Result<Inspection> {
        Inspection::of(self.place.open()?, &Options { no_ignores: self.no_ignores, ..Options::default() })
    }

    fn keep(&self, answer: Answer) -> Result<Answer> {
        if let Some(file) = self.out.as_ref().filter(|file| **file != Path::new("-")) {
            write(file, &pretty(&answer.data)?)?;
        }
        Ok(answer)
    }
}

impl Threshold {
    pub fn reached_by(self, worst: Severity) -> Option<String> {
        let least = match self {
            Self::Low => Severity::Low,
            Self::Medium => Severity::Medium,
            Self::High => Severity::High,
            Self::Critical => Severity::Critical,
            Self::Never => return None,
        };
        (worst >= least).then(|| format!("the worst finding is {worst}, and the threshold is {least}"))
    }
}

impl Level {
    fn among<T: Copy>(self, scale: [T; 3]) -> T {
        scale[self as usize]
    }
}
