//! Findings as a compiler would show them.

use harness_audit::{Finding, Scan, Severity, Snippet};
use unicode_width::UnicodeWidthStr;

use crate::output::{Cell, Report, bad, dim, good, plain, strong, warning};
use crate::text::count;

pub fn scan(scan: &Scan) -> Report {
    if scan.files_scanned == 0 {
        return Report::line([
            warning("nothing to scan:"),
            plain(format_args!("{} has no agent's settings or instructions", scan.dir)),
        ]);
    }
    let files = format!("in {}", count(scan.files_scanned, "file"));
    let aside = match scan.suppressed.len() {
        0 => String::new(),
        number => format!("({number} suppressed)"),
    };
    let report = scan.findings.iter().map(finding).fold(Report::default(), Report::and);
    report.then([severity_cell(scan.worst, scan.counts), plain(files), dim(aside)])
}

pub fn severity_cell(severity: Severity, text: impl std::fmt::Display) -> Cell {
    match severity {
        Severity::Critical | Severity::High => bad(text),
        Severity::Medium => warning(text),
        Severity::Low => strong(text),
        Severity::Clean => good(text),
    }
}

fn finding(finding: &Finding) -> Report {
    let Finding { id, severity, title, file, line, column, detail, .. } = finding;
    let gutter = " ".repeat(line.to_string().len());
    let report = Report::line([severity_cell(*severity, format_args!("{severity}[{id}]:")), strong(title)])
        .then([dim(format_args!("{gutter}-->")), plain(format_args!("{file}:{line}:{column}"))]);
    let report = match &finding.snippet {
        Some(Snippet { before, text, after }) => {
            let marks = format!("{}{}", " ".repeat(before.width()), "^".repeat(text.width().max(1)));
            report
                .then([dim(format_args!("{line} |")), plain(format_args!("{before}{text}{after}"))])
                .then([dim(format_args!("{gutter} |")), severity_cell(*severity, marks)])
        }
        None => report,
    };
    let about =
        format!("{gutter} = {}, {} confidence, fingerprint {}", finding.owasp, finding.confidence, finding.fingerprint);
    report
        .then([dim(format_args!("{gutter} =")), plain(detail)])
        .then([dim(format_args!("{gutter} = help:")), plain(&finding.remedy)])
        .then([dim(about)])
        .then([])
}
