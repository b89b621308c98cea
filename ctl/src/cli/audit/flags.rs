//! The auditor's command line. MetaHarness's flags keep their spelling.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use harness_config::hosts::AgentHost;
use harness_proto::Span;

use crate::cli::examples;
use crate::flags::Threshold;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Audit {
    #[command(visible_alias = "mcp-scan")]
    Scan(Scan),
    ThreatModel(ThreatModel),
    Score(Score),
    Genome(Genome),
    OiaManifest(OiaManifest),
    Sbom(Sbom),
    #[command(visible_alias = "oia-audit")]
    Record(Record),
    #[command(alias = "audit-list")]
    List(List),
    #[command(alias = "audit-trend")]
    Trend(Trend),
    Fleet(Fleet),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "table")]
    Text,
    Json,
    Sarif,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Level {
    Low,
    Medium,
    High,
}

#[derive(Args)]
pub struct FolderFlags {
    /// The folder [default: the current one]
    pub dir: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, conflicts_with = "dir", value_name = "DIR")]
    pub path: Option<PathBuf>,
}

#[derive(Args)]
pub struct FormatFlag {
    /// How to print it. SARIF is for `audit scan`
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
}

#[derive(Args)]
pub struct InspectFlags {
    #[command(flatten)]
    pub folder: FolderFlags,
    #[command(flatten)]
    pub style: FormatFlag,
    /// Also write the JSON to this file
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// The same as --json: secrets are always masked
    #[arg(long, hide = true)]
    pub bundle: bool,
    /// Pay no heed to the repository's own suppressions
    #[arg(long)]
    pub no_ignores: bool,
}

/// Find risky permissions, servers, hooks, secrets and instructions. Runs nothing, and needs no daemon
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl audit scan",
    "harnessctl audit scan --format sarif --fail-on never > audit.sarif",
    "harnessctl audit scan --baseline accepted.json --fail-on medium"
))]
pub struct Scan {
    #[command(flatten)]
    pub common: InspectFlags,
    /// Exit 1 on a finding this grave or worse
    #[arg(long, default_value = "high", ignore_case = true, value_name = "SEVERITY")]
    pub fail_on: Threshold,
    /// Set aside the findings of this earlier `scan --json`
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Set aside findings that are less grave
    #[arg(long, ignore_case = true, value_name = "LEVEL")]
    pub min_severity: Option<Level>,
    /// Set aside findings that are less certain
    #[arg(long, ignore_case = true, value_name = "LEVEL")]
    pub min_confidence: Option<Level>,
}

/// Show what an agent can reach with nobody asked, and give a verdict
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit threat-model --fail-on medium"))]
pub struct ThreatModel {
    #[command(flatten)]
    pub common: InspectFlags,
    /// Exit 1 on a finding this grave or worse
    #[arg(long, default_value = "high", ignore_case = true, value_name = "SEVERITY")]
    pub fail_on: Threshold,
}

/// Score how ready the repository is for agents, with the evidence for each point
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit score --alert-on-fit-below 70"))]
pub struct Score {
    #[command(flatten)]
    pub common: InspectFlags,
    /// Exit 1 if harnessFit is below this, from 0 to 100
    #[arg(long, value_name = "N")]
    pub alert_on_fit_below: Option<f64>,
    /// Exit 1 unless every hard constraint holds
    #[arg(long)]
    pub constraints: bool,
    /// List at most this many archetypes
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
}

/// Sum up the repository's kind, roles, MCP surface and risk
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit genome --alert-on-risk-above 0.5"))]
pub struct Genome {
    #[command(flatten)]
    pub common: InspectFlags,
    /// Exit 1 if risk_score is above this, from 0 to 1
    #[arg(long, value_name = "X")]
    pub alert_on_risk_above: Option<f64>,
}

/// Place the harness in the OIA's nine layers and six spans, and write .harness/oia-manifest.json
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit oia-manifest --dry-run", "harnessctl audit oia-manifest --check"))]
pub struct OiaManifest {
    #[command(flatten)]
    pub common: InspectFlags,
    /// Only print it, as --json and --out also do
    #[arg(long)]
    pub dry_run: bool,
    /// Exit 1 if the saved manifest is out of date
    #[arg(long)]
    pub check: bool,
}

/// Print an SPDX 2.3 bill of materials: Cargo, npm, Python, Go and Composer packages, and MCP servers
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit sbom --out sbom.spdx.json"))]
pub struct Sbom {
    #[command(flatten)]
    pub folder: FolderFlags,
    #[command(flatten)]
    pub style: FormatFlag,
    /// Write it to this file
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Also list what is only for development
    #[arg(long)]
    pub include_dev: bool,
    /// Only check the lockfiles, and name those that would be left out
    #[arg(long, conflicts_with = "out")]
    pub validate_only: bool,
}

/// Store the scan, threat model, score, genome and manifest as one signed receipt
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit record --alert-on-worst high", "harnessctl audit record --dry-run --json > before.json"))]
pub struct Record {
    #[command(flatten)]
    pub folder: FolderFlags,
    #[command(flatten)]
    pub style: FormatFlag,
    /// Store nothing, and so need no daemon
    #[arg(long)]
    pub dry_run: bool,
    /// Exit 1 on a finding this grave or worse. It is stored all the same
    #[arg(long, visible_alias = "fail-on", ignore_case = true, value_name = "SEVERITY")]
    pub alert_on_worst: Option<Threshold>,
}

/// List the space's audits, newest first
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit list --since 7d"))]
pub struct List {
    #[command(flatten)]
    pub style: FormatFlag,
    /// Only those no older than this
    #[arg(long, value_name = "DUR")]
    pub since: Option<Span>,
    /// At most this many [default: 20]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Only this repository, by its id or its folder's name
    #[arg(long, value_name = "REPO")]
    pub repo: Option<String>,
    /// Only this node's
    #[arg(long, value_name = "NODE")]
    pub node: Option<String>,
}

/// Show the findings introduced and cleared between two audits: by default this node's last two
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit trend --alert-on-worsening", "harnessctl audit trend --baseline before.json"))]
pub struct Trend {
    #[command(flatten)]
    pub folder: FolderFlags,
    #[command(flatten)]
    pub style: FormatFlag,
    /// The earlier audit, as `record --json` printed it. Alone, it is compared with the folder as it is now
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// The later audit, as `record --json` printed it
    #[arg(long, value_name = "FILE")]
    pub current: Option<PathBuf>,
    /// The earlier audit's receipt
    #[arg(long, conflicts_with = "baseline", value_name = "ID")]
    pub baseline_key: Option<String>,
    /// The later audit's receipt
    #[arg(long, conflicts_with = "current", value_name = "ID")]
    pub current_key: Option<String>,
    /// Exit 1 if the worst severity rose, or stayed while a finding of medium or worse came
    #[arg(long)]
    pub alert_on_worsening: bool,
    /// Exit 1 if the two are less alike than this, from 0 to 1
    #[arg(long, value_name = "X")]
    pub alert_on_distance_below: Option<f64>,
}

/// Show each node's latest audits, and the findings that only some of them have
#[derive(Args)]
#[command(after_help = examples!("harnessctl audit fleet --alert-on-drift"))]
pub struct Fleet {
    #[command(flatten)]
    pub style: FormatFlag,
    /// Only this repository, by its id or its folder's name
    #[arg(long, value_name = "REPO")]
    pub repo: Option<String>,
    /// Exit 1 if the nodes differ
    #[arg(long)]
    pub alert_on_drift: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Witness {
    /// Hash the harness's files, and sign the list into .harness/witness.json
    #[command(after_help = examples!("harnessctl witness sign", "harnessctl witness sign --key release.pem"))]
    Sign {
        #[command(flatten)]
        folder: FolderFlags,
        /// An Ed25519 key, in hex or PEM [default: WITNESS_SIGNING_KEY, or else one that is kept in the home]
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Exit 0 only if a trusted key signed exactly the files that are here now
    #[command(after_help = examples!("harnessctl witness verify --trust keys.txt"))]
    Verify {
        #[command(flatten)]
        folder: FolderFlags,
        /// A public key, or a file of them. Repeat for several [default: the key that you would sign with]
        #[arg(long, value_name = "KEY")]
        trust: Vec<String>,
    },
}

#[derive(Args)]
pub struct Destination {
    /// The new harness's name
    #[arg(long)]
    pub name: String,
    /// A folder that does not exist yet [default: NAME, beside the repository]
    #[arg(long, value_name = "DIR")]
    pub target: Option<PathBuf>,
    /// Write it. Without this, only show the plan
    #[arg(long)]
    pub confirm: bool,
    #[command(flatten)]
    pub style: FormatFlag,
}

/// Make a new harness from a template, for the hosts that you choose
#[derive(Args)]
#[command(after_help = examples!("harnessctl mint --name payments --template coding --host claude --host codex --confirm"))]
pub struct Mint {
    #[command(flatten)]
    pub destination: Destination,
    /// minimal, coding, devops or research
    #[arg(long, default_value = "minimal")]
    pub template: String,
    #[arg(long = "host", default_value = "claude", value_delimiter = ',', value_name = "HOST", help = hosts_help())]
    pub hosts: Vec<String>,
}

/// Copy a repository's harness into a folder of its own, under a new name
#[derive(Args)]
#[command(after_help = examples!("harnessctl eject --name payments --target ../payments --confirm"))]
pub struct Eject {
    #[command(flatten)]
    pub source: FolderFlags,
    #[command(flatten)]
    pub destination: Destination,
    /// A name to replace. Repeat for several [default: the manifest's, ruflo and claude-flow]
    #[arg(long, value_name = "NAME")]
    pub from: Vec<String>,
}

impl Audit {
    pub fn format(&self) -> Option<Format> {
        match self {
            Self::Scan(Scan { common, .. })
            | Self::ThreatModel(ThreatModel { common, .. })
            | Self::Score(Score { common, .. })
            | Self::Genome(Genome { common, .. })
            | Self::OiaManifest(OiaManifest { common, .. }) => {
                common.style.format.or(common.bundle.then_some(Format::Json))
            }
            Self::Sbom(Sbom { style, .. })
            | Self::Record(Record { style, .. })
            | Self::List(List { style, .. })
            | Self::Trend(Trend { style, .. })
            | Self::Fleet(Fleet { style, .. }) => style.format,
        }
    }

    /// Whether a caller may take exit 0 to mean that all is well.
    pub fn is_check(&self) -> bool {
        match self {
            Self::Scan(Scan { fail_on, .. }) | Self::ThreatModel(ThreatModel { fail_on, .. }) => {
                *fail_on != Threshold::Never
            }
            Self::Score(score) => score.constraints || score.alert_on_fit_below.is_some(),
            Self::Genome(genome) => genome.alert_on_risk_above.is_some(),
            Self::OiaManifest(manifest) => manifest.check,
            Self::Sbom(sbom) => sbom.validate_only,
            Self::Record(record) => record.alert_on_worst.is_some(),
            Self::List(_) => false,
            Self::Trend(trend) => trend.alert_on_worsening || trend.alert_on_distance_below.is_some(),
            Self::Fleet(fleet) => fleet.alert_on_drift,
        }
    }
}

fn hosts_help() -> String {
    let mut names: Vec<_> = AgentHost::ALL.iter().map(AgentHost::to_string).collect();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}. Repeat for several", names.join(", "))
}
