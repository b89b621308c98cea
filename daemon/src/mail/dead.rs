//! Mail that nobody will read. Only its sender's node knows, so each member is asked for its own.

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::future::join_all;
use harness_board::table::Lookup;
use harness_proto::Result;
use harness_proto::api::{DeadLetter, DeadMail};
use harness_proto::board::member::Member;
use harness_proto::wire::mail::MailState;
use harness_proto::wire::message::GetDeadMail;

use super::{BRIEF_WAIT, Mail, tables};
use crate::net::Priority;
use crate::runtime::blocking;

const MAX_SHOWN: usize = 100;
const MAX_EXAMINED: usize = 20_000;
const BODY_CHARS: usize = 200;

impl Mail {
    pub async fn dead_mail(self: &Arc<Self>) -> DeadMail {
        let roster = self.shared.roster();
        let ask = async |member: &Member| {
            if member.id == self.shared.node {
                return self.own_dead_mail().await;
            }
            self.shared
                .members
                .net
                .require_link(member.id)?
                .ask(self.shared.members.space, &GetDeadMail {}, Priority::Bulk, BRIEF_WAIT)
                .await
        };
        let mut all = DeadMail::default();
        for (member, answer) in roster.present().zip(join_all(roster.present().map(ask)).await) {
            let Ok(DeadMail { messages, truncated, .. }) = answer else {
                all.unreachable.push(member.name.clone());
                continue;
            };
            // A member speaks only for its own agents.
            let own = format!("@{}", member.name);
            all.messages.extend(messages.into_iter().filter(|letter| letter.from.ends_with(&own)));
            all.truncated |= truncated;
        }
        newest(all)
    }

    pub async fn own_dead_mail(self: &Arc<Self>) -> Result<DeadMail> {
        let mail = self.clone();
        blocking(move || {
            let node = mail.shared.roster().name_of(mail.shared.node);
            let mut dead = DeadMail::default();
            let mut examined = 0;
            mail.shared.tables.walk(tables::outboxes().all().descending(), |outgoing| {
                let from = format!("{}@{node}", outgoing.letter.from);
                let mut posted = mail.posted(outgoing);
                if posted.state == MailState::Dead {
                    posted.body = format!("{:.BODY_CHARS$}", posted.body).parse()?;
                    dead.messages.push(DeadLetter { from, posted });
                }
                examined += 1;
                dead.truncated = examined == MAX_EXAMINED;
                Ok(if dead.truncated { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            Ok(newest(dead))
        })
        .await
    }
}

fn newest(mut dead: DeadMail) -> DeadMail {
    dead.messages.sort_by_key(|letter| Reverse(letter.posted.sent_at));
    dead.truncated |= dead.messages.len() > MAX_SHOWN;
    dead.messages.truncate(MAX_SHOWN);
    dead
}
