//! `watch`: the board's events as they happen.

use std::num::NonZeroUsize;

use clap::Args;
use harness_proto::board::event::Event;
use harness_proto::{EventKind, Result};

use crate::cli::{Context, examples};
use crate::ops::events;
use crate::output::{Report, bad, dim, good, list, plain, strong};

/// Print what happens on the board, as it happens
#[derive(Args)]
#[command(after_help = examples!("harnessctl watch", "harnessctl watch --json --cursor 120"))]
pub struct Watch {
    /// Start after the event with this cursor, from any node; 0 is the oldest kept [default: now]
    #[arg(long, aliases = ["after", "since", "from"], value_name = "N")]
    cursor: Option<u64>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

impl Watch {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let mut left = self.limit.map_or(usize::MAX, NonZeroUsize::get);
        let mut show = |event: &Event| {
            left -= 1;
            Ok(cx.output.stream(event, describe)? && left > 0)
        };
        events::follow(&cx.client, self.cursor, &mut show).await
    }
}

fn describe(Event { cursor, at, kind, subject }: &Event) -> Report {
    let style = match kind {
        EventKind::Done => good,
        EventKind::Failed | EventKind::Expired | EventKind::Abandoned | EventKind::Parked | EventKind::Stolen => bad,
        _ => plain,
    };
    Report::line([
        dim(format_args!("{at} {cursor:>5}")),
        style(format!("{kind:<10}")),
        subject.item.as_ref().map_or_else(|| list(&subject.node), strong),
        list(&subject.holder),
        list(subject.fence.map(|fence| format!("fence {fence}"))),
        list(&subject.paths),
        list(&subject.resources),
        list(subject.by.iter().map(|agent| format!("{} {agent}", kind.preposition()))),
        list(subject.reason.iter().map(|reason| format!("({reason})"))),
    ])
}
