//! What a worker asks while it waits, and the output of attempts that are running.

use std::collections::BTreeMap;

use crate::board::work::TokenCounts;
use crate::board::worker::{Intake, Pause};
pub use crate::wire::message::LiveOutput;
use crate::{Dollars, Fence, Label, Name, Text, Timestamp};

shapes! {
    calls {
        /// Answers at once with no `seen`. Otherwise it waits, up to the call's timeout, for news that such a worker can use.
        pub struct AwaitWork {
            pub intake: Intake,
            pub seen: Option<Outlook>,
        }

        /// Whether such a worker could get an item with no person's help, and without waiting beyond `horizon`.
        pub struct GetProspects {
            pub intake: Intake,
            pub horizon: Timestamp,
        }

        /// Those of `[router.models]`, for a host that counts only tokens.
        pub struct GetPrices {}

        /// More of the output of the command under a lease of the caller's. The node keeps its end in memory.
        pub struct AppendOutput {
            pub fence: Fence,
            /// How many bytes came before it.
            pub offset: u64,
            pub text: Text,
        }

        pub struct ReadOutput {
            /// The holder's.
            pub node: Name,
            pub fence: Fence,
            /// 0, or the `next` of the last reply.
            pub from: u64,
        }
    }

    replies {
        #[derive(Default, PartialEq)]
        pub struct Outlook {
            /// It differs after any change to an item or a queue, on this node.
            pub version: u64,
            /// An item is ready, though its paths may be held.
            pub has_ready: bool,
            pub has_landing: bool,
            pub paused: Option<Pause>,
            /// How often the space has been resumed.
            pub resumes: u64,
        }

        #[derive(Default)]
        pub struct PriceList {
            pub models: BTreeMap<Label, Price>,
        }

        /// In dollars for a million tokens.
        #[derive(Copy)]
        pub struct Price {
            pub input: f64,
            pub cached: f64,
            pub output: f64,
        }

        pub struct Prospects {
            pub any: bool,
        }
    }
}

impl PriceList {
    /// `None` for a model with no price. It may be listed with or without its provider, as in `openai/gpt-5`.
    pub fn cost_of(&self, model: &str, tokens: TokenCounts) -> Option<Dollars> {
        let bare = |name: &str| name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
        let exact = self.models.iter().find(|(listed, _)| listed.as_str() == model);
        let (_, price) =
            exact.or_else(|| self.models.iter().find(|(listed, _)| bare(listed.as_str()) == bare(model)))?;
        let parts = [(tokens.input, price.input), (tokens.cached, price.cached), (tokens.output, price.output)];
        parts.iter().map(|(count, price)| *count as f64 * price / 1e6).sum::<f64>().try_into().ok()
    }
}
