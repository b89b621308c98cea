//! `work reopen`.

use clap::Args;
use harness_proto::api::{ListItems, ShowItem};
use harness_proto::board::work::{Item, ItemState, ReopenItem};
use harness_proto::{Error, ItemId, Result, Text};
use serde::Serialize;

use crate::cli::{Context, examples};
use crate::ops::input::text_or_stdin;
use crate::ops::work;
use crate::output::{Report, dim, good, plain, strong};
use crate::text::count;

const REOPENABLE: [ItemState; 3] = [ItemState::Parked, ItemState::Cancelled, ItemState::Done];

/// Put done, cancelled or parked items back on the board
#[derive(Args)]
#[command(after_help = examples!("harnessctl work reopen w-1 w-2 --note 'The test server is back'", "harnessctl work reopen --state parked"))]
pub struct Reopen {
    #[arg(required_unless_present = "state", value_name = "ID")]
    ids: Vec<ItemId>,
    /// Every item that is parked, cancelled or done. With ids, only those of them
    #[arg(long, value_name = "S")]
    state: Option<ItemState>,
    /// For whoever works on them next, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<Text>,
}

#[derive(Serialize)]
struct Reopened {
    items: Vec<Item>,
}

impl Reopen {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let note = self.note.clone().map(text_or_stdin).transpose()?;
        let reopen = async |id: &ItemId| cx.write(&ReopenItem { id: id.clone(), note: note.clone() }).await;
        let line = |item: &Item| Report::line([good("reopened"), strong(&item.id), plain(&item.title)]);
        if let ([only], None) = (&self.ids[..], self.state) {
            return cx.output.show(&*reopen(only).await?, line);
        }
        let mut items = Vec::new();
        for id in self.choose(cx).await? {
            let reopened = reopen(&id).await;
            items.push(*reopened.map_err(|error| error.context(format_args!("after {}", count(items.len(), "item"))))?);
        }
        cx.output.show(&Reopened { items }, |Reopened { items }| {
            items
                .iter()
                .map(line)
                .reduce(Report::and)
                .unwrap_or_else(|| Report::line([dim("There is nothing to reopen.")]))
        })
    }

    /// Every id is looked up first, so that a mistyped one changes nothing.
    async fn choose(&self, cx: &Context) -> Result<Vec<ItemId>> {
        let refuse = |what: String| Error::invalid(what, "Only a done, cancelled or parked item can be reopened.");
        if let Some(state) = self.state.filter(|state| !REOPENABLE.contains(state)) {
            return Err(refuse(format!("an item that is {state} is open already")));
        }
        if self.ids.is_empty() {
            let here = cx.repo_id()?;
            let query = ListItems { state: self.state, ..ListItems::default() };
            let all = work::list(&cx.client, &query, u32::MAX as usize, u32::MAX as usize).await?.items.into_iter();
            return Ok(all
                .filter(|item| here.is_none() || item.repo.is_none() || item.repo == here)
                .map(|item| item.id)
                .collect());
        }
        let mut chosen = Vec::new();
        for id in &self.ids {
            let state = cx.client.read(&ShowItem { id: id.clone() }).await?.detail.item.state;
            match self.state {
                None if !REOPENABLE.contains(&state) => {
                    return Err(refuse(format!("{id} is {state}, so nothing was reopened")));
                }
                Some(wanted) if wanted != state => {}
                _ => chosen.extend(Some(id.clone()).filter(|id| !chosen.contains(id))),
            }
        }
        Ok(chosen)
    }
}
