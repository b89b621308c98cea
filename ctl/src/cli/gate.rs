//! `gate` and `grant`.

use clap::{Args, Subcommand};
use harness_proto::api::ListGrants;
use harness_proto::board::grant::{self, Action, AddGrant, RevokeGrant};
use harness_proto::{Finding, Name, Recipient, Result, Span};

use crate::cli::{Context, examples};
use crate::ops::gate;
use crate::output::{Report, bad, good, list, plain, relative, short, strong, table_or, warning};

/// Exit 0 only if a peer's latest run of each check on these exact files passed
#[derive(Args)]
#[command(after_help = examples!("harnessctl gate", "harnessctl gate --require test --rev origin/main", "harnessctl gate --publish && cargo publish"))]
pub struct Gate {
    /// A check of .harness/project.toml; repeat for several [default: those that landing needs]
    #[arg(long, value_name = "CHECK")]
    require: Vec<Name>,
    /// Judge this revision, not the working files
    #[arg(long)]
    rev: Option<String>,
    /// The release gate: also needs a clean tree and a grant, and records its decision
    #[arg(long)]
    publish: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Grant {
    /// Allow an agent an action, for a time
    #[command(after_help = examples!("harnessctl grant add publish --to releaser@alpha --ttl 2h"))]
    Add {
        /// publish or promote
        action: Action,
        /// AGENT@NODE, or an agent of this node [default: this agent]
        #[arg(long, value_name = "AGENT")]
        to: Option<Recipient>,
        /// How long it lasts
        #[arg(long, default_value = "1d", value_name = "DUR")]
        ttl: Span,
    },
    /// List the grants that are in force
    #[command(after_help = examples!("harnessctl grant list"))]
    List,
    /// End a grant now
    #[command(after_help = examples!("harnessctl grant revoke 12"))]
    Revoke { id: u64 },
}

impl Gate {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let passed = gate::check(cx, self.require, self.rev.as_deref(), self.publish).await?;
        cx.output.show(&passed, |passed| {
            let decision = passed.receipt.map(|receipt| format!("and may be published (receipt {})", short(receipt)));
            Report::line([plain("tree"), strong(format!("{:.12}", passed.tree)), good("has passed"), list(decision)])
                .and(findings(&passed.checks))
        })
    }
}

pub fn findings(findings: &[Finding]) -> Report {
    Report::default().fields(findings.iter().map(|finding| {
        let proof = finding
            .receipt
            .zip(finding.node.as_ref())
            .map(|(receipt, node)| format!("passed on {node}, receipt {}", short(receipt)));
        let passed = |proof| {
            if finding.flaky { warning(format_args!("{proof}; flaky, as an earlier run failed")) } else { plain(proof) }
        };
        (finding.profile.as_str(), proof.map_or_else(|| bad(finding.missing.as_deref().unwrap_or("missing")), passed))
    }))
}

impl Grant {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let (verb, grant) = match self {
            Self::Add { action, to, ttl } => {
                let to = to.unwrap_or_else(|| Recipient { agent: cx.client.agent.clone(), node: None });
                ("added", cx.write(&AddGrant { action, to, ttl_ms: ttl, token: None }).await?)
            }
            Self::Revoke { id } => ("revoked", cx.write(&RevokeGrant { id }).await?),
            Self::List => return list_grants(cx).await,
        };
        cx.output.show(&grant, |grant| {
            let terms = format!("for {} to {}; it expires {}", grant.to, grant.action, relative(grant.expires_at));
            Report::line([good(verb), strong(format_args!("grant {}", grant.id)), plain(terms)])
        })
    }
}

async fn list_grants(cx: &Context) -> Result<()> {
    let listed = cx.client.read(&ListGrants {}).await?;
    cx.output.warn_if_stale(listed.stale);
    cx.output.show(&listed, |listed| {
        let row = |grant: &grant::Grant| {
            [
                strong(grant.id),
                plain(grant.action),
                plain(&grant.to),
                plain(&grant.by),
                plain(relative(grant.expires_at)),
            ]
        };
        table_or("No grants.", ["ID", "ACTION", "TO", "BY", "EXPIRES"], listed.grants.iter().map(row))
    })
}
