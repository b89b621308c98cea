//! `setup`.

use clap::Args;
use harness_proto::Result;

use crate::cli::{Context, examples};
use crate::ops::audit_summary::DETAILS;
use crate::ops::setup::{self, Action, Outcome, Settings, Target};
use crate::output::{Report, dim, good, plain, strong, warning};
use crate::text::count;

/// Enrol this repository, and plug harnessd into its agents' hosts and git. In a bare one, guard pushes
#[derive(Args)]
#[command(after_help = examples!("harnessctl setup --check 'cargo test' --land main", "harnessctl setup --host claude --host git --dry-run", "harnessctl setup --remove"))]
pub struct Setup {
    /// Repeat for several [default: git and the hosts that are found; with --remove, all]
    #[arg(long = "host", value_name = "HOST", ignore_case = true)]
    hosts: Vec<Target>,
    #[command(flatten)]
    settings: Settings,
    /// Show each edit as a diff, and make none
    #[arg(long)]
    dry_run: bool,
    /// Take out what `setup` put in
    #[arg(long)]
    remove: bool,
}

impl Setup {
    pub fn execute(self, cx: &Context) -> Result<()> {
        let action = if self.remove { Action::Remove } else { Action::Install };
        cx.output.show(&setup::run(cx, &self.hosts, self.settings, action, self.dry_run)?, describe)
    }
}

fn describe(Outcome { changes, dry_run, next, proposal, audit, .. }: &Outcome) -> Report {
    let edits = changes.iter().fold(Report::default(), |report, change| match dry_run {
        true => report.then([strong(change.action), strong(&change.file)]).quote(&change.diff).then([]),
        false => report.then([dim(change.action), plain(&change.file)]),
    });
    let summary = match (changes.len(), dry_run) {
        (0, _) => plain("Nothing to change."),
        (files, true) => plain(format_args!("This would change {}.", count(files, "file"))),
        (files, false) => good(format_args!("Changed {}.", count(files, "file"))),
    };
    let report = audit.iter().fold(edits.then([summary]), |report, audit| match audit.needs_attention() {
        true => report.then([warning(format_args!("Audit: {}.", audit.message)), plain(DETAILS)]),
        false => report.then([plain(format_args!("Audit: {}.", audit.message))]),
    });
    let report = next.iter().fold(report, |report, step| report.then([plain(step)]));
    proposal.iter().fold(report, |report, proposal| {
        let review =
            format!("With --land, a change to these then waits for your review: {}", proposal.review.join(", "));
        report
            .then([
                plain("This project has no check. To add one:"),
                strong(format_args!("harnessctl setup --check '{}'", proposal.check)),
            ])
            .then([dim(review)])
    })
}
