//! `invite`, `join` and `space`.

use clap::{Args, Subcommand};
use harness_proto::api::{self, CreateSpace, Joined, LeaveSpace, ListSpaces, RecoverSpace, SpaceSummary, UseSpace};
use harness_proto::board::member::Role;
use harness_proto::{Code, Name, Result, Span};

use crate::cli::{Context, examples};
use crate::client::Client;
use crate::ops::input::read_input;
use crate::output::{Report, dim, good, list, plain, relative, strong, table_or, warning};
use crate::text::count;

/// Print a ticket with which another node joins this space
#[derive(Args)]
#[command(after_help = examples!("harnessctl invite", "harnessctl invite --role guest --ttl 1d --uses 5"))]
pub struct Invite {
    /// peer; guest, which works but doesn't invite, steal or vote; or observer, which only reads
    #[arg(long, default_value = "peer")]
    role: Role,
    /// How long the ticket is good for
    #[arg(long, default_value = "1h", value_name = "DUR")]
    ttl: Span,
    /// How many nodes can join with it
    #[arg(long, default_value_t = 1, value_name = "N")]
    uses: u32,
}

/// Join a space, by a ticket or by asking one of its peers, and make it the current one
#[derive(Args)]
#[command(after_help = examples!("harnessctl join harness1qx3...", "harnessctl join alpha.example:7420", "ssh alpha harnessctl invite | harnessctl join -"))]
pub struct Join {
    /// From `harnessctl invite`; or a HOST:PORT, to wait for approval; or - for standard input
    ticket: String,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Space {
    /// List this node's spaces
    #[command(after_help = examples!("harnessctl space list"))]
    List,
    /// Start a space, and make it the current one
    #[command(after_help = examples!("harnessctl space create partner"))]
    Create { name: Name },
    /// Make a space the current one
    #[command(after_help = examples!("harnessctl space use partner"))]
    Use { name: Name },
    /// Leave a space, and delete this node's copy of it
    #[command(after_help = examples!("harnessctl space leave partner"))]
    Leave {
        /// [default: the current space]
        name: Option<Name>,
        /// Don't ask the space: for its last member, or when it is gone. The others go on counting this node
        #[arg(long)]
        force: bool,
    },
    /// Start a space again from this node's copy, after its quorum is lost for good
    #[command(after_help = examples!("harnessctl space recover", "harnessctl space recover --keep gamma --yes"))]
    Recover {
        /// [default: the current space]
        name: Option<Name>,
        /// Keep this unreachable peer as a member; repeat for several
        #[arg(long, value_name = "NODE")]
        keep: Vec<Name>,
        /// Confirm that the removed nodes and all holders of leases are stopped
        #[arg(long)]
        yes: bool,
    },
}

impl Invite {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let invitation = cx.write(&api::Invite { role: self.role, ttl_ms: self.ttl, uses: self.uses }).await?;
        if !cx.output.json {
            let terms = format!(
                "lets {} into {}, and expires {}",
                count(self.uses, &self.role.to_string()),
                invitation.space,
                relative(invitation.expires_at)
            );
            cx.output.aside(&Report::line([dim(format_args!(
                "This ticket {terms}. On the other machine, run `harnessctl join TICKET`."
            ))]));
        }
        cx.output.show(&invitation, |invitation| Report::line([plain(&invitation.ticket)]))
    }
}

impl Join {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let ticket = if self.ticket == "-" { read_input("-".as_ref())? } else { self.ticket };
        cx.output.show(&cx.write(&api::Join { ticket }).await?, describe_join)
    }
}

pub fn describe_join(joined: &Joined) -> Report {
    let Joined { space, name, .. } = joined;
    match (&joined.fingerprint, joined.role) {
        (None, Some(role)) => Report::line([
            good("joined"),
            plain("the space"),
            strong(space),
            plain(format_args!("as the node {name}, a {role}. Commands here now use its board")),
        ]),
        (fingerprint, _) => {
            Report::line([warning("pending"), plain("until a peer of"), strong(space), plain("approves this node")])
                .fields([("fingerprint", list(fingerprint))])
                .then([dim(
                    "There, `harnessctl peer approve FINGERPRINT` lets it in, and fails if anything sits between you.",
                )])
        }
    }
}

impl Space {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let output = cx.output;
        let client_for = |name: Option<Name>| Client { space: name.or(cx.client.space.clone()), ..cx.client.clone() };
        let now_current = |space: &SpaceSummary| Report::line([strong(&space.name), plain("is now the current space")]);
        match self {
            Self::List => output.show(&cx.client.read(&ListSpaces {}).await?, |listed| {
                let row = |space: &SpaceSummary| {
                    [strong(&space.name), dim(space.id), plain(space.members), list(space.current.then_some("yes"))]
                };
                table_or(
                    "This node is in no space.",
                    ["NAME", "ID", "MEMBERS", "CURRENT"],
                    listed.spaces.iter().map(row),
                )
            }),
            Self::Create { name } => output.show(&cx.write(&CreateSpace { name }).await?, now_current),
            Self::Use { name } => output.show(&client_for(Some(name)).read(&UseSpace {}).await?, now_current),
            Self::Leave { name, force } => {
                let client = client_for(name);
                let left = match client.call_without_timeout(&LeaveSpace { force }).await {
                    Err(error) if error.code == Code::NoQuorum => Err(error.code.error(
                        &error.message,
                        "Bring the voters back, or add --force to just delete this node's copy.",
                    )),
                    Err(error) => {
                        output.confirm(error)?;
                        client.call_without_timeout(&LeaveSpace { force: true }).await
                    }
                    left => left,
                };
                output.show(&left?, |space| Report::line([plain("left"), strong(&space.name)]))
            }
            Self::Recover { name, keep, yes } => {
                let client = client_for(name);
                let ask = RecoverSpace { keep, confirmed: yes };
                let recovered = match client.call_without_timeout(&ask).await {
                    Ok(recovered) => recovered,
                    Err(error) => {
                        output.confirm(error)?;
                        client.call_without_timeout(&RecoverSpace { confirmed: true, ..ask }).await?
                    }
                };
                output.show(&recovered, |recovered| {
                    Report::line([
                        good("recovered"),
                        strong(&recovered.space),
                        plain("with all its leases and tickets void"),
                    ])
                    .fields([("members", list(&recovered.members)), ("removed", list(&recovered.removed))])
                })
            }
        }
    }
}
