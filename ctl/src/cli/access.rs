//! `token`, `policy` and `key`: who may do what on this node.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Subcommand;
use harness_proto::api::{Explain, PolicySummary, ReloadPolicy, RotateKey, Verdict};
use harness_proto::policy::token::{self, CreateToken, ListTokens, RevokeToken, Tokens};
use harness_proto::policy::{Action, Group, Need, Via};
use harness_proto::{Code, Recipient, Result, Span};

use crate::cli::{Context, examples};
use crate::client::launch;
use crate::output::{Cell, Report, bad, dim, good, list, plain, relative, strong, table_or};
use crate::text::count;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Token {
    /// Print a new token for the agent given with --agent, in this space
    #[command(after_help = examples!("harnessctl token create --agent ci --can read --can claim --ttl 8h"))]
    Create {
        /// An action, or the group read, work or govern; repeat for several [default: read and work]
        #[arg(long, value_delimiter = ',', value_parser = Action::named, value_name = "ACTION")]
        can: Vec<BTreeSet<Action>>,
        /// How long it lasts [default: 1d]
        #[arg(long, value_name = "DUR")]
        ttl: Option<Span>,
    },
    /// List the tokens that are in force
    #[command(after_help = examples!("harnessctl token list"))]
    List,
    /// End a token now, with the tokens, tickets and grants that it made
    #[command(after_help = examples!("harnessctl token revoke 5d41402a"))]
    Revoke { id: String },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Policy {
    /// Check a file of rules against the schema. Needs no daemon
    #[command(after_help = examples!("harnessctl policy check", "harnessctl policy check draft.cedar"))]
    Check {
        /// [default: policy.cedar, beside config.toml]
        file: Option<PathBuf>,
    },
    /// Have the running node take up its policy.cedar. On an error its rules stay as they were
    #[command(after_help = examples!("harnessctl policy reload"))]
    Reload,
    /// Say whether this node would allow an action, and by which rules. It does nothing
    #[command(after_help = examples!("harnessctl policy explain lock --path deploy --as bot@partner"))]
    Explain {
        action: Action,
        /// AGENT@NODE, or an agent of this node [default: this agent]
        #[arg(long = "as", value_name = "AGENT")]
        principal: Option<Recipient>,
        /// socket, mcp, token or peer [default: socket, or peer for another node's agent]
        #[arg(long)]
        via: Option<Via>,
        #[arg(long, value_name = "ID")]
        item: Option<String>,
        /// From the repository's root; repeat for several
        #[arg(long = "path", value_name = "P")]
        paths: Vec<String>,
        #[arg(long = "resource", value_name = "R")]
        resources: Vec<String>,
        /// The recipient, the tool or the role that is acted on
        #[arg(long)]
        target: Option<String>,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Key {
    /// Replace the node's key. It keeps its id, its name, its leases and its receipts
    #[command(after_help = examples!("harnessctl key rotate && harnessctl backup alpha.backup"))]
    Rotate,
}

impl Token {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create { can, ttl } => {
                let actions = can.into_iter().reduce(|all, more| &all | &more);
                let created = cx.write(&CreateToken { actions, ttl_ms: ttl }).await?;
                if !cx.output.json {
                    let token::Token { id, agent, expires_at, .. } = &created.terms;
                    let terms = format!("Token {id} acts as {agent}, and expires {}.", relative(*expires_at));
                    cx.output
                        .aside(&Report::line([dim(terms), dim("Put it in HARNESS_TOKEN; it is not shown again.")]));
                }
                cx.output.show(&created, |created| Report::line([plain(&created.token)]))
            }
            Self::List => cx.output.show(&cx.client.read(&ListTokens {}).await?, describe_tokens),
            Self::Revoke { id } => cx.output.show(&cx.write(&RevokeToken { id }).await?, |revoked| {
                Report::line([good("revoked"), plain(count(revoked.tokens.len(), "token"))]).fields([(
                    "tickets and grants",
                    list(revoked.unconfirmed.then_some("end once the space has a quorum")),
                )])
            }),
        }
    }
}

fn describe_tokens(Tokens { tokens, .. }: &Tokens) -> Report {
    let row = |token: &token::Token| {
        let is_whole =
            |group: &Group| Action::ALL.iter().all(|action| action.group() != *group || token.actions.contains(action));
        let single = token.actions.iter().filter(|action| !is_whole(&action.group())).map(ToString::to_string);
        let can = list(Group::ALL.iter().filter(|group| is_whole(group)).map(ToString::to_string).chain(single));
        [strong(&token.id), plain(&token.agent), plain(relative(token.expires_at)), list(token.made_from.last()), can]
    };
    table_or("No tokens.", ["ID", "AGENT", "EXPIRES", "MADE FROM", "CAN"], tokens.iter().map(row))
}

impl Policy {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let summary: PolicySummary = match self {
            Self::Check { file: Some(file) } if !file.exists() => {
                return Err(Code::NotFound.error(format!("there is no file {}", file.display()), "Check its path."));
            }
            Self::Check { file } => {
                let home = &cx.client.home;
                let mut flag = std::ffi::OsString::from("--check-policy=");
                flag.push(file.unwrap_or_else(|| home.policy_file()));
                launch::harnessd(home, vec![flag]).await?
            }
            Self::Reload => cx.client.read(&ReloadPolicy {}).await?,
            Self::Explain { action, principal, via, item, paths, resources, target } => {
                let ask = Explain { principal, via, need: Need { action, item, paths, resources, target } };
                return cx.output.show(&cx.client.read(&ask).await?, |explained| {
                    let who = plain(format_args!("{action} to {} ({})", explained.principal, explained.role));
                    let on_trial = explained.observed.iter().map(|observed| {
                        Report::line([plain("with the observed rules it would be")].into_iter().chain(ruling(observed)))
                    });
                    let [outcome, why] = ruling(&explained.verdict);
                    on_trial.fold(Report::line([outcome, who, why]), Report::and)
                });
            }
        };
        cx.output.show(&summary, |PolicySummary { file, enforced, observed }| {
            Report::line([good(count(enforced.len() + observed.len(), "rule")), plain(format_args!("in {file}"))])
                .fields([("enforced", list(enforced)), ("observed", list(observed))])
        })
    }
}

fn ruling(Verdict { allowed, rules, about }: &Verdict) -> [Cell; 2] {
    let about = about.as_ref().map(|about| format!("on {about}, ")).unwrap_or_default();
    let why = if rules.is_empty() { "as no rule permits it".into() } else { format!("by {}", rules.join(", ")) };
    [if *allowed { good("allowed") } else { bad("denied") }, plain(about + &why)]
}

impl Key {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        cx.output.show(&cx.write(&RotateKey {}).await?, |rotated| {
            Report::line([good("rotated"), plain("to"), strong(rotated.key)])
                .fields([("not yet known to", list(&rotated.unconfirmed))])
                .then([dim("Take a new backup: the earlier ones hold a key that is no longer accepted.")])
        })
    }
}
