//! Hands a decision over to be made again by the other router, off the caller's path.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

const CAPACITY: usize = 4096;

/// A push wakes nobody and allocates nothing: its reader comes by on its own time.
pub struct ShadowQueue<T> {
    waiting: Mutex<Vec<T>>,
    dropped: AtomicU64,
}

impl<T> Default for ShadowQueue<T> {
    fn default() -> Self {
        Self { waiting: Mutex::new(Vec::with_capacity(CAPACITY)), dropped: AtomicU64::new(0) }
    }
}

impl<T> ShadowQueue<T> {
    /// A full queue drops the job and counts it, since no caller should wait for a shadow.
    pub fn push(&self, job: T) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < CAPACITY {
            waiting.push(job);
        } else {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn take(&self) -> Vec<T> {
        self.waiting.lock().drain(..).collect()
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_counts_what_it_drops_and_recovers() {
        let queue = ShadowQueue::default();
        (0..CAPACITY + 3).for_each(|job| queue.push(job));
        assert_eq!((queue.take(), queue.dropped()), ((0..CAPACITY).collect(), 3));
        queue.push(7);
        assert_eq!(queue.take(), [7]);
    }
}
