//! Wakes the calls that wait on one lease, waiter or holder when an entry changes it, and no others.

use std::collections::BTreeMap;

use harness_board::Topic;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Dropping a topic's sender is what wakes its watches.
#[derive(Default)]
pub struct Topics(Mutex<BTreeMap<Topic, watch::Sender<()>>>);

pub struct Watch<'a> {
    topics: &'a Topics,
    topic: &'a Topic,
    receiver: watch::Receiver<()>,
}

impl Topics {
    pub fn watch<'a>(&'a self, topic: &'a Topic) -> Watch<'a> {
        Watch { topics: self, topic, receiver: self.0.lock().entry(topic.clone()).or_default().subscribe() }
    }

    pub fn wake(&self, changed: impl IntoIterator<Item = Topic>) {
        let mut senders = self.0.lock();
        changed.into_iter().for_each(|topic| drop(senders.remove(&topic)));
    }

    pub fn wake_all(&self) {
        self.0.lock().clear();
    }
}

impl Watch<'_> {
    pub async fn changed(mut self) {
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut senders = self.topics.0.lock();
        let is_ours = self.receiver.has_changed().is_ok();
        if is_ours && senders.get(self.topic).is_some_and(|sender| sender.receiver_count() == 1) {
            senders.remove(self.topic);
        }
    }
}
