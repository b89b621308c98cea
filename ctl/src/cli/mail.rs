//! `send`, `inbox`, `ack`, `outbox` and `agents`.

use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use harness_proto::api::{
    Acknowledge, Folder, Inbox, KnownAgent, ListAgents, Outbox, Posted, ReadInbox, ReadOutbox, SendMail,
};
use harness_proto::wire::mail::{AgentState, Audience, MailState, MessageId};
use harness_proto::{Code, Result, Span, Text};

use crate::cli::{Context, examples};
use crate::ops::input::text_or_stdin;
use crate::ops::mail;
use crate::output::{Cell, Report, bad, dim, good, list, more, plain, relative, strong, table_or, warning};
use crate::text::count;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    /// Send a message. It waits for a node that is away, and needs no quorum
    #[command(after_help = examples!("harnessctl send reviewer@beta 'w-1 is ready'", "harnessctl send item:w-1 'May I have src/auth?'", "git log -1 | harnessctl send all -"))]
    Send {
        /// AGENT@NODE, an AGENT that only one node has, item:ID for its holder, or all
        to: Audience,
        /// The message, or - for standard input
        #[arg(allow_hyphen_values = true)]
        text: Text,
        /// The message that this answers
        #[arg(long, value_name = "ID")]
        reply_to: Option<MessageId>,
        /// It is dead if it is not acknowledged within this [default: 7d]
        #[arg(long, value_name = "DUR")]
        ttl: Option<Span>,
    },
    /// Show this agent's messages, oldest first, until each is acknowledged
    #[command(after_help = examples!("harnessctl inbox", "harnessctl inbox --wait 10m"))]
    Inbox {
        /// If there are none, wait this long for one
        #[arg(long, value_name = "DUR")]
        wait: Option<Span>,
        /// The latest messages, acknowledged or not
        #[arg(long)]
        all: bool,
        /// Messages that were kept out because their id was already used for other content
        #[arg(long, conflicts_with = "all")]
        quarantined: bool,
        #[command(flatten)]
        page: Page,
    },
    /// Acknowledge messages, which takes them out of the inbox and tells their senders
    #[command(after_help = examples!("harnessctl ack 5d41402a 7d793037"))]
    Ack {
        /// Ids, or unique prefixes of them
        #[arg(required = true, value_name = "ID")]
        ids: Vec<MessageId>,
    },
    /// Show how far this agent's latest messages have come
    #[command(after_help = examples!("harnessctl outbox"))]
    Outbox {
        #[command(flatten)]
        page: Page,
    },
    /// Show who is working, idle or gone
    #[command(after_help = examples!("harnessctl agents"))]
    Agents,
}

#[derive(Args)]
pub struct Page {
    /// The most to show, up to 1000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Go on from the `next` of an earlier page
    #[arg(long)]
    cursor: Option<u64>,
}

impl Commands {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        match self {
            Self::Send { to, text, reply_to, ttl } => {
                let mail = SendMail { to, body: text_or_stdin(text)?, reply_to, ttl_ms: ttl };
                cx.output.show(&cx.write(&mail).await?, |sent| {
                    let why = list((sent.state == MailState::Dead).then_some("(`harnessctl outbox` says why)"));
                    Report::line([state(sent.state), strong(&sent.id), plain("to"), list(&sent.to), why])
                })
            }
            Self::Inbox { wait, all, quarantined, page: Page { limit, cursor } } => {
                let folder = match (all, quarantined) {
                    (true, _) => Folder::All,
                    (_, true) => Folder::Quarantine,
                    _ => Folder::default(),
                };
                let call = ReadInbox { folder, limit: limit.map(NonZeroUsize::get), cursor, ..ReadInbox::default() };
                let wait = wait.unwrap_or_default();
                let inbox = mail::read_inbox(&cx.client, call, wait).await?;
                if inbox.messages.is_empty() && wait > Span(0) {
                    return Err(Code::WaitTimeout.error(format!("no message came within {wait}"), "Wait again."));
                }
                cx.output.show(&inbox, describe_inbox)
            }
            Self::Ack { ids } => cx.output.show(&cx.write(&Acknowledge { ids }).await?, |done| {
                Report::line([good("acknowledged"), plain(count(done.acknowledged.len(), "message"))])
            }),
            Self::Outbox { page: Page { limit, cursor } } => {
                let call = ReadOutbox { limit: limit.map(NonZeroUsize::get), cursor };
                cx.output.show(&cx.client.read(&call).await?, describe_outbox)
            }
            Self::Agents => list_agents(cx).await,
        }
    }
}

fn describe_inbox(inbox: &Inbox) -> Report {
    if inbox.messages.is_empty() {
        return Report::line([dim("No messages.")]);
    }
    let messages = inbox.messages.iter().map(|message| {
        let remarks = [
            Some(relative(message.sent_at)),
            Some(format!("to {}", message.to)).filter(|_| !matches!(message.to, Audience::Agent(_))),
            message.reply_to.as_ref().map(|id| format!("in reply to {id}")),
            message.acknowledged.then(|| "acknowledged".into()),
        ];
        let remarks = dim(format_args!("({})", remarks.into_iter().flatten().collect::<Vec<_>>().join(", ")));
        Report::line([strong(&message.id), plain("from"), strong(&message.from), remarks]).quote(message.body.as_str())
    });
    messages.fold(Report::default(), Report::and).and(more(inbox.next))
}

fn describe_outbox(outbox: &Outbox) -> Report {
    let row = |sent: &Posted| {
        let text = plain(format!("{:.40}", sent.body));
        [strong(&sent.id), plain(&sent.to), state(sent.state), plain(relative(sent.sent_at)), text, list(&sent.reason)]
    };
    let headings = ["ID", "TO", "STATE", "SENT", "TEXT", "WHY"];
    table_or("Nothing sent. `harnessctl send TO TEXT` sends a message.", headings, outbox.messages.iter().map(row))
        .and(more(outbox.next))
}

async fn list_agents(cx: &Context) -> Result<()> {
    let listed = cx.client.read(&ListAgents {}).await?;
    cx.output.warn_if_stale(listed.stale);
    cx.output.show(&listed, |listed| {
        let row = |agent: &KnownAgent| {
            let state = match agent.state {
                AgentState::Working => good(agent.state),
                AgentState::Idle => plain(agent.state),
                AgentState::Gone => dim(agent.state),
            };
            let leases = list((agent.leases > 0).then_some(agent.leases));
            [strong(&agent.agent), state, plain(relative(agent.last_seen)), leases, list(&agent.items)]
        };
        table_or(
            "No agents. One is known once it has claimed, sent or read its inbox.",
            ["AGENT", "STATE", "SEEN", "LEASES", "ITEMS"],
            listed.agents.iter().map(row),
        )
    })
}

fn state(state: MailState) -> Cell {
    match state {
        MailState::Dead => bad(state),
        MailState::Queued => warning(state),
        MailState::Delivered | MailState::Acknowledged => good(state),
    }
}
