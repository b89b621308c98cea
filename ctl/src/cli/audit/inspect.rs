//! The commands that read one folder, and need no daemon.

use std::path::Path;

use harness_audit::assess::{Manifest, Survey};
use harness_audit::{Confidence, Inspection, Options, Severity, pretty, sarif, sbom};
use harness_config::files::{Mode, write_atomic};
use harness_proto::Result;
use serde_json::json;

use super::flags::{self, FolderFlags, Format, InspectFlags, Level};
use super::{Answer, diagnostics, report};
use crate::cli::{Context, unwritable};
use crate::ops::audit;
use crate::output::{Report, good, plain};
use crate::text::count;

pub fn scan(flags: &flags::Scan) -> Result<Answer> {
    let options = Options {
        baseline: flags.baseline.as_deref().map(audit::read_baseline).transpose()?,
        min_severity: flags.min_severity.map(|level| level.among([Severity::Low, Severity::Medium, Severity::High])),
        min_confidence: flags
            .min_confidence
            .map(|level| level.among([Confidence::Low, Confidence::Medium, Confidence::High])),
        ..flags.common.options()
    };
    let (scan, outcome) = audit::scan(flags.common.folder.given(), &options, flags.fail_on.severity())?;
    let mut answer = Answer::of(outcome, diagnostics::scan(&scan));
    if flags.common.style.format == Some(Format::Sarif) {
        answer.data = sarif::log(&scan);
    }
    flags.common.save(answer)
}

pub fn threat_model(flags::ThreatModel { common, fail_on }: &flags::ThreatModel) -> Result<Answer> {
    let (model, outcome) = audit::threat_model(common.folder.given(), &common.options(), fail_on.severity())?;
    common.save(Answer::of(outcome, report::threat_model(&model)))
}

pub fn score(flags::Score { common, alert_on_fit_below, constraints, top }: &flags::Score) -> Result<Answer> {
    let (score, outcome) =
        audit::score(common.folder.given(), &common.options(), *alert_on_fit_below, *constraints, *top)?;
    common.save(Answer::of(outcome, report::score(&score)))
}

pub fn genome(flags::Genome { common, alert_on_risk_above }: &flags::Genome) -> Result<Answer> {
    let (genome, outcome) = audit::genome(common.folder.given(), &common.options(), *alert_on_risk_above)?;
    common.save(Answer::of(outcome, report::genome(&genome)))
}

pub fn manifest(flags: &flags::OiaManifest, cx: &Context) -> Result<Answer> {
    let common = &flags.common;
    let inspection = audit::inspect(common.folder.given(), &common.options())?;
    let survey = Survey::of(&inspection);
    let manifest = Manifest::of(&survey);
    let mut report = report::manifest(&manifest);
    let is_json = cx.output.json || common.bundle || common.style.format == Some(Format::Json);
    if flags.check {
        manifest.check(&survey)?;
        report = report.then([good("The saved manifest is up to date.")]);
    } else if !flags.dry_run && !is_json && common.out.is_none() {
        report = report.then([good("wrote"), plain(manifest.save(&survey)?.display())]);
    }
    common.save(Answer::new(&manifest, report)?)
}

pub fn sbom(flags: &flags::Sbom, cx: &Context) -> Result<Answer> {
    let document = sbom::document(&flags.folder.inspect()?, flags.include_dev)?;
    document.comment.iter().for_each(|omission| cx.output.warn(omission));
    let text = pretty(&document)?;
    let packages = document.package_count();
    let summary = count(packages, "package");
    match flags.out.as_ref().filter(|file| **file != Path::new("-")) {
        Some(file) => {
            write(file, &text)?;
            let report = Report::line([good("wrote"), plain(format_args!("{} ({summary})", file.display()))]);
            Answer::new(
                &json!({"file": file.to_string_lossy(), "packages": packages, "leftOut": document.left_out}),
                report,
            )
        }
        None if flags.validate_only => Answer::new(
            &json!({"valid": true, "packages": packages, "leftOut": document.left_out}),
            Report::line([good("read"), plain(summary)]),
        ),
        None => Answer::new(&document, Report::verbatim(&text)),
    }
}

fn write(file: &Path, text: &str) -> Result<()> {
    write_atomic(file, text, Mode::KeepOr(0o666)).map_err(|cause| unwritable(file, cause))
}

impl FolderFlags {
    pub fn given(&self) -> Option<&Path> {
        self.dir.as_deref().or(self.path.as_deref())
    }

    pub fn inspect(&self) -> Result<Inspection> {
        audit::inspect(self.given(), &Options::default())
    }
}

impl InspectFlags {
    fn options(&self) -> Options {
        Options { no_ignores: self.no_ignores, ..Options::default() }
    }

    /// Writes the answer to the file of `--out`, if there is one.
    fn save(&self, answer: Answer) -> Result<Answer> {
        if let Some(file) = self.out.as_ref().filter(|file| **file != Path::new("-")) {
            write(file, &pretty(&answer.data)?)?;
        }
        Ok(answer)
    }
}

impl Level {
    fn among<T: Copy>(self, scale: [T; 3]) -> T {
        scale[self as usize]
    }
}
