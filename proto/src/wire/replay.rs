use crate::{Code, Result};

/// The counters already accepted on one connection.
///
/// Streams overtake each other, so counters arrive out of order. One that has fallen out of the
/// window is refused, since we could no longer tell it from a repeat.
pub struct ReplayWindow {
    highest: u64,
    seen: Box<[u64; Self::WORDS]>,
}

impl ReplayWindow {
    const WORDS: usize = 1024;

    pub(crate) fn mark(&mut self, counter: u64) -> Result<()> {
        let (word, top) = (counter / 64, self.highest / 64);
        let slot = |word: u64| (word % Self::WORDS as u64) as usize;
        for fresh in (top + 1..=word).take(Self::WORDS) {
            self.seen[slot(fresh)] = 0;
        }
        let bit = 1 << (counter % 64);
        if top.saturating_sub(word) >= Self::WORDS as u64 || self.seen[slot(word)] & bit != 0 {
            return Err(Code::Replayed
                .error(format!("counter {counter} was already used on this connection"), "Sign each message afresh."));
        }
        self.seen[slot(word)] |= bit;
        self.highest = self.highest.max(counter);
        Ok(())
    }
}

impl Default for ReplayWindow {
    fn default() -> Self {
        Self { highest: 0, seen: Box::new([0; Self::WORDS]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counter_passes_once_in_any_order_within_the_window() {
        let mut window = ReplayWindow::default();
        for counter in [5, 0, 64, 63, 60_000, 6, 65_536 + 5, 1 << 52] {
            assert!(window.mark(counter).is_ok(), "{counter}");
            assert!(window.mark(counter).is_err(), "{counter}");
        }
        assert!(window.mark(7).is_err(), "too old to tell from a repeat");
    }
}
