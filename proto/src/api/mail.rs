use crate::wire::mail::{AgentState, Audience, MailState, MessageId, Posted};
use crate::{ItemId, Span, Text, Timestamp};

shapes! {
    calls {
        pub struct SendMail {
            pub to: Audience,
            pub body: Text,
            pub reply_to: Option<MessageId>,
            pub ttl_ms: Option<Span>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct ReadInbox {
            pub folder: Folder,
            /// Only this message, whatever its folder.
            pub id: Option<MessageId>,
            /// If there is nothing, wait for something, up to the call's timeout.
            pub wait: bool,
            pub limit: Option<usize>,
            pub cursor: Option<u64>,
        }

        #[derive(Copy, Default, PartialEq)]
        pub enum Folder {
            /// Not acknowledged yet, oldest first.
            #[default]
            Unread,
            /// Those of them that no read of this folder has given since the daemon started, or from `cursor`.
            New,
            /// Acknowledged ones too. The first page is the latest.
            All,
            /// What came under an id that another message already had.
            Quarantine,
        }

        pub struct Acknowledge {
            pub ids: Vec<MessageId>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct ReadOutbox {
            pub limit: Option<usize>,
            pub cursor: Option<u64>,
        }

        pub struct ListAgents {}
    }

    replies {
        pub struct Sent {
            pub id: MessageId,
            /// That of the recipient for whom it has come least far.
            pub state: MailState,
            pub to: Vec<String>,
        }

        #[derive(Default)]
        pub struct Inbox {
            pub messages: Vec<Received>,
            pub next: Option<u64>,
        }

        pub struct Received {
            pub id: MessageId,
            /// `agent@node`.
            pub from: String,
            /// As the sender wrote it.
            pub to: Audience,
            pub body: Text,
            pub reply_to: Option<MessageId>,
            pub sent_at: Timestamp,
            pub expires_at: Timestamp,
            pub acknowledged: bool,
        }

        pub struct Acknowledged {
            pub acknowledged: Vec<MessageId>,
        }

        /// A row for each recipient of each message. The first page is the latest.
        #[derive(Default)]
        pub struct Outbox {
            pub messages: Vec<Posted>,
            pub next: Option<u64>,
        }

        #[derive(Default)]
        pub struct Agents {
            pub agents: Vec<KnownAgent>,
            /// The leases are from this node's own copy of the board.
            pub stale: bool,
        }

        pub struct KnownAgent {
            /// `agent@node`.
            pub agent: String,
            pub name: crate::Name,
            pub node: crate::Name,
            pub state: AgentState,
            pub items: Vec<ItemId>,
            pub leases: usize,
            pub last_seen: Timestamp,
        }
    }
}
