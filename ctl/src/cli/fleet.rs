//! The commands between a person and the agents that work unattended: questions, output and the pause.

use clap::Subcommand;
use harness_proto::board::work::AnswerItem;
use harness_proto::board::worker::SetPause;
use harness_proto::{ItemId, Result, Text};
use serde::Serialize;

use crate::cli::{Context, examples};
use crate::ops::input::text_or_stdin;
use crate::ops::logs;
use crate::output::{Report, dim, good, item_state, plain, strong};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    /// Answer an agent's question. The next attempt goes on from its work, with the answer
    #[command(after_help = examples!("harnessctl answer w-1 'Use PostgreSQL'"))]
    Answer {
        id: ItemId,
        /// The answer, or - for standard input
        #[arg(allow_hyphen_values = true)]
        text: Text,
    },
    /// Show an attempt's output, from any node
    #[command(after_help = examples!("harnessctl logs w-1 --follow", "harnessctl logs w-1 --attempt 1"))]
    Logs {
        id: ItemId,
        /// Counted from 1 [default: the latest]
        #[arg(long, value_name = "N")]
        attempt: Option<u32>,
        /// Go on printing until the attempt ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Have the space's workers start no more attempts. Those that are running finish and land
    #[command(after_help = examples!("harnessctl pause --note 'Cutting the release'"))]
    Pause {
        /// Shown in `report`
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        note: Option<Text>,
    },
    /// End a pause, and every worker's back-off
    #[command(after_help = examples!("harnessctl resume"))]
    Resume,
}

#[derive(Serialize)]
struct PauseState {
    paused: bool,
}

impl Commands {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        match self {
            Self::Answer { id, text } => {
                let item = cx.write(&AnswerItem { id, text: text_or_stdin(text)? }).await?;
                cx.output.show(&item, |item| {
                    Report::line([good("answered:"), strong(&item.id), plain("is"), item_state(item.state)])
                })
            }
            Self::Logs { id, attempt, follow: false } => cx.output.show(&logs::read(cx, &id, attempt).await?, describe),
            Self::Logs { id, attempt, follow: true } => {
                logs::follow(cx, &id, attempt, &mut |output| cx.output.stream(output, describe)).await
            }
            Self::Pause { note } => set_pause(cx, SetPause { paused: true, note }).await,
            Self::Resume => set_pause(cx, SetPause { paused: false, note: None }).await,
        }
    }
}

fn describe(output: &logs::Output) -> Report {
    let cut = output.truncated.then(|| Report::line([dim("[some of the output is left out]")]));
    cut.unwrap_or_default().and(Report::verbatim(&output.text))
}

async fn set_pause(cx: &Context, call: SetPause) -> Result<()> {
    cx.write(&call).await?;
    cx.output.show(&PauseState { paused: call.paused }, |state| match state.paused {
        true => Report::line([good("paused:"), plain("workers start nothing until `harnessctl resume`")]),
        false => Report::line([good("resumed")]),
    })
}
