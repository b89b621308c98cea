//! Tells people of events, by the node's `[[notify]]` sections. Each has a task for each space, which holds up nothing else.
//!
//! An event's cursor is saved before it is sent, and taken back if it certainly didn't arrive. So a crash repeats nothing.

mod channel;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use harness_config::files::{Mode, read_text, write_atomic};
use harness_config::notify::Notify;
use harness_config::{Home, Settings};
use harness_proto::board::event::Event;
use harness_proto::{Code, Digest, Error, EventKind, Name, Result, Span, Timestamp};
use serde::Serialize;
use tokio::time::sleep;
use tracing::warn;

use self::channel::{Channel, Undelivered};
use crate::cluster::{Space, Spaces};
use crate::runtime::{Backoff, KeyedTasks, Tasks, blocking, wall_clock};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const PAGE: usize = 256;
/// With pauses that double from a second up to five minutes, this is about an hour.
const MAX_TRIES: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Allows for a leader whose clock is behind ours.
const CLOCK_MARGIN: Span = Span::seconds(5);
const TAKING_BACK: Span = Span::seconds(3);

struct Notifier {
    settings: Notify,
    channel: Channel,
    /// Names its cursors, so that a section which is changed starts afresh.
    id: Digest,
    folder: PathBuf,
}

#[derive(Serialize)]
struct Notification<'a> {
    #[serde(flatten)]
    event: &'a Event,
    space: &'a Name,
    /// One line for a person, under the name that chat services look for.
    text: String,
}

pub fn start(settings: &Settings, home: &Home, spaces: &Arc<Spaces>, tasks: &Tasks) -> Result<()> {
    let mut notifiers = Vec::new();
    for (index, section) in settings.notify.iter().enumerate() {
        let channel =
            Channel::new(section).map_err(|error| error.context(format_args!("[[notify]] number {}", index + 1)))?;
        let command = section.command.as_ref().map(|command| &command.0);
        let id = Digest::of(serde_json::json!([section.on, command, section.url]).to_string());
        let notifier = Notifier { settings: section.clone(), channel, id, folder: home.notified_dir() };
        std::fs::create_dir_all(&notifier.folder).map_err(Error::storage)?;
        for space in spaces.all().iter().filter(|space| notifier.cursor(space).is_none()) {
            save_cursor(notifier.file(space), space.replica.read(|board| board.last_event()))?;
        }
        notifiers.push(Arc::new(notifier));
    }
    if !notifiers.is_empty() {
        tasks.supervise("notifying", &(spaces.clone(), notifiers), |(spaces, notifiers)| {
            follow_spaces(spaces, notifiers)
        });
    }
    Ok(())
}

async fn follow_spaces(spaces: Arc<Spaces>, notifiers: Vec<Arc<Notifier>>) {
    let mut tasks = KeyedTasks::new("notifying");
    loop {
        let all = spaces.all();
        let pairs =
            all.iter().flat_map(|space| notifiers.iter().map(move |notifier| (notifier.clone(), space.clone())));
        let keyed = pairs.map(|(notifier, space)| ((notifier.id, space.id), (notifier, space)));
        tasks.reconcile(keyed, |(notifier, space)| async move {
            if let Err(error) = notifier.follow(&space).await {
                warn!(%error, "notifications have stopped");
            }
        });
        drop(all);
        sleep(LOOK_EVERY).await;
    }
}

impl Notifier {
    async fn follow(&self, space: &Arc<Space>) -> Result<()> {
        // A space that was joined since the start comes with a past, which is no news.
        let (mut cursor, since) = match self.cursor(space) {
            Some(saved) => (saved, Timestamp::default()),
            None => (0, wall_clock() - CLOCK_MARGIN),
        };
        let mut applied = space.replica.watch_applied();
        loop {
            while space.replica.read(|board| board.last_event()) <= cursor {
                applied.changed().await.map_err(Error::internal)?;
                sleep(LOOK_EVERY).await;
            }
            let replica = space.replica.clone();
            let events = blocking(move || match replica.query(|board| board.events_after(cursor, PAGE)) {
                Err(gap) if gap.code == Code::CursorExpired => replica.query(|board| board.events_after(0, PAGE)),
                events => events,
            });
            for event in events.await? {
                if event.at >= since && self.settings.is_for(&event) && !is_taken_back(space, &event).await {
                    self.send(space, &event).await?;
                }
                cursor = event.cursor;
            }
        }
    }

    async fn send(&self, space: &Space, event: &Event) -> Result<()> {
        let body = serde_json::to_string(&Notification { event, space: &space.name, text: describe(event) });
        let body = body.map_err(Error::internal)? + "\n";
        let save = |cursor| {
            let file = self.file(space);
            blocking(move || save_cursor(file, cursor))
        };
        let mut backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);
        for tries in 1..=MAX_TRIES {
            save(event.cursor).await?;
            let Err(Undelivered { cause, may_repeat }) = self.channel.send(&body).await else { break };
            let will_repeat = may_repeat && tries < MAX_TRIES;
            warn!(to = %self.channel, cursor = event.cursor, will_repeat, cause, "a notification failed");
            if !will_repeat {
                break;
            }
            save(event.cursor - 1).await?;
            sleep(backoff.next_pause()).await;
        }
        Ok(())
    }

    fn file(&self, space: &Space) -> PathBuf {
        self.folder.join(format!("{}-{:.16}", space.id, self.id.hex()))
    }

    fn cursor(&self, space: &Space) -> Option<u64> {
        read_text(&self.file(space)).ok()?.trim().parse().ok()
    }
}

/// A worker that finds itself at fault takes back the failure that parked an item. In an outage, each of its probes does.
async fn is_taken_back(space: &Arc<Space>, event: &Event) -> bool {
    let Some(id) = event.subject.item.clone().filter(|_| event.kind == EventKind::Parked) else { return false };
    sleep((event.at + TAKING_BACK).since(wall_clock()).min(TAKING_BACK).duration()).await;
    let (replica, parked) = (space.replica.clone(), event.at);
    let Ok(detail) = blocking(move || replica.query(|board| board.show_item(&id))).await else { return false };
    detail.history.iter().any(|attempt| attempt.ended_at == parked && attempt.excused)
}

fn save_cursor(file: PathBuf, cursor: u64) -> Result<()> {
    write_atomic(&file, cursor.to_string(), Mode::Private).map_err(Error::storage)
}

/// Chat services read `<...>` as a mention or a link, and an agent's text must stay text.
fn describe(Event { kind, subject, .. }: &Event) -> String {
    let about = subject.item.as_ref().map(ToString::to_string).or(subject.holder.clone());
    let about: String = about.iter().map(|about| format!(" {about}")).collect();
    let reason: String = subject.reason.iter().map(|reason| format!(": {reason:.500}")).collect();
    let line = format!("{kind}{about}{reason}").replace(char::is_control, " ");
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
