//! `send`, `inbox`, `ack`, `outbox` and `agents`.

use std::num::NonZeroUsize;

use clap::Args;
use harness_proto::api::{self, Acknowledge, Folder, KnownAgent, ListAgents, Posted, ReadInbox, ReadOutbox, SendMail};
use harness_proto::wire::mail::{AgentState, Audience, MailState, MessageId};
use harness_proto::{Code, Result, Span, Text};

use crate::cli::{Context, examples};
use crate::ops::input::text_or_stdin;
use crate::ops::mail;
use crate::output::{Cell, Report, bad, dim, good, list, more, plain, relative, strong, warning};
use crate::text::count;

/// Send a message. It waits for a node that is away, and needs no quorum
#[derive(Args)]
#[command(after_help = examples!("harnessctl send reviewer@beta 'w-1 is ready'", "harnessctl send item:w-1 'May I have src/auth?'", "git log -1 | harnessctl send all -"))]
pub struct Send {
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
}

/// Show this agent's messages, oldest first, until each is acknowledged
#[derive(Args)]
#[command(after_help = examples!("harnessctl inbox", "harnessctl inbox --wait 10m"))]
pub struct Inbox {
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
}

/// Acknowledge messages, which takes them out of the inbox and tells their senders
#[derive(Args)]
#[command(after_help = examples!("harnessctl ack 5d41402a 7d793037"))]
pub struct Ack {
    /// Ids, or unique prefixes of them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<MessageId>,
}

/// Show how far this agent's latest messages have come
#[derive(Args)]
#[command(after_help = examples!("harnessctl outbox"))]
pub struct Outbox {
    #[command(flatten)]
    page: Page,
}

#[derive(Args)]
struct Page {
    /// The most to show, up to 1000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Go on from the `next` of an earlier page
    #[arg(long)]
    cursor: Option<u64>,
}

impl Send {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let mail = SendMail { to: self.to, body: text_or_stdin(self.text)?, reply_to: self.reply_to, ttl_ms: self.ttl };
        cx.output.show(&cx.write(&mail).await?, |sent| {
            let why = list((sent.state == MailState::Dead).then_some("(`harnessctl outbox` says why)"));
            Report::line([state(sent.state), strong(&sent.id), plain("to"), list(&sent.to), why])
        })
    }
}

impl Inbox {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let folder = match (self.all, self.quarantined) {
            (true, _) => Folder::All,
            (_, true) => Folder::Quarantine,
            _ => Folder::default(),
        };
        let limit = self.page.limit.map(NonZeroUsize::get);
        let ask = ReadInbox { folder, limit, cursor: self.page.cursor, ..ReadInbox::default() };
        let wait = self.wait.unwrap_or_default();
        let inbox = mail::read_inbox(&cx.client, ask, wait).await?;
        if inbox.messages.is_empty() && wait > Span(0) {
            return Err(Code::WaitTimeout.error(format!("no message came within {wait}"), "Wait again."));
        }
        cx.output.show(&inbox, describe)
    }
}

fn describe(inbox: &api::Inbox) -> Report {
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

impl Ack {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        cx.output.show(&cx.write(&Acknowledge { ids: self.ids }).await?, |done| {
            Report::line([good("acknowledged"), plain(count(done.acknowledged.len(), "message"))])
        })
    }
}

impl Outbox {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let ask = ReadOutbox { limit: self.page.limit.map(NonZeroUsize::get), cursor: self.page.cursor };
        cx.output.show(&cx.client.read(&ask).await?, |outbox| {
            if outbox.messages.is_empty() {
                return Report::line([dim("Nothing sent. `harnessctl send TO TEXT` sends a message.")]);
            }
            let row = |sent: &Posted| {
                let text = plain(format!("{:.40}", sent.body));
                [
                    strong(&sent.id),
                    plain(&sent.to),
                    state(sent.state),
                    plain(relative(sent.sent_at)),
                    text,
                    list(&sent.reason),
                ]
            };
            let rows = outbox.messages.iter().map(row);
            Report::default().table(["ID", "TO", "STATE", "SENT", "TEXT", "WHY"], rows).and(more(outbox.next))
        })
    }
}

pub async fn agents(cx: &Context) -> Result<()> {
    let listed = cx.client.read(&ListAgents {}).await?;
    cx.output.warn_if_stale(listed.stale);
    cx.output.show(&listed, |listed| {
        if listed.agents.is_empty() {
            return Report::line([dim("No agents. One is known once it has claimed, sent or read its inbox.")]);
        }
        let row = |agent: &KnownAgent| {
            let state = match agent.state {
                AgentState::Working => good(agent.state),
                AgentState::Idle => plain(agent.state),
                AgentState::Gone => dim(agent.state),
            };
            let leases = list((agent.leases > 0).then_some(agent.leases));
            [strong(&agent.agent), state, plain(relative(agent.last_seen)), leases, list(&agent.items)]
        };
        Report::default().table(["AGENT", "STATE", "SEEN", "LEASES", "ITEMS"], listed.agents.iter().map(row))
    })
}

fn state(state: MailState) -> Cell {
    match state {
        MailState::Dead => bad(state),
        MailState::Queued => warning(state),
        MailState::Delivered | MailState::Acknowledged => good(state),
    }
}
