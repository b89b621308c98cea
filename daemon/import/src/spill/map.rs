//! A hash table with linear probing, from the hash of a text to a small value.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::sync::LazyLock;

use harness_proto::Result;
use serde::{Deserialize, Serialize};

use super::{List, Plain, no_room};

const FIRST_SLOTS: u32 = 64;

/// Stands for a text. The hash is seeded for each process, so no file can be made to have two that collide.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Key(NonZeroU64);

pub struct Map<V> {
    slots: List<Option<(Key, V)>>,
    used: u32,
}

impl Key {
    pub fn of(text: &str) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(NonZeroU64::MIN | HASHER.hash_one(text))
    }
}

impl<V: Plain> Default for Map<V> {
    fn default() -> Self {
        Self { slots: List::of_defaults(FIRST_SLOTS), used: 0 }
    }
}

impl<V: Plain> Map<V> {
    pub fn get(&self, key: Key) -> Result<Option<V>> {
        Ok(self.slots.get(self.slot_for(key)?)?.map(|(_, value)| value))
    }

    /// A key that is new starts with the default value.
    pub fn update<R>(&mut self, key: Key, change: impl FnOnce(&mut V) -> R) -> Result<R> {
        if self.used >= self.slots.len() / 2 {
            self.grow()?;
        }
        self.slots.update(self.slot_for(key)?, |slot| {
            self.used += u32::from(slot.is_none());
            change(&mut slot.get_or_insert((key, V::default())).1)
        })
    }

    /// The slot that has the key, or else the empty one that would.
    fn slot_for(&self, key: Key) -> Result<u32> {
        // By the high bits, so that growing reads and writes the slots in order.
        let mut slot = (key.0.get() >> (u64::BITS - self.slots.len().ilog2())) as u32;
        while self.slots.get(slot)?.is_some_and(|(other, _)| other != key) {
            slot = (slot + 1) % self.slots.len();
        }
        Ok(slot)
    }

    fn grow(&mut self) -> Result<()> {
        let length = self.slots.len().checked_mul(2).ok_or_else(|| no_room("it holds too many records"))?;
        let old = std::mem::replace(&mut self.slots, List::of_defaults(length));
        for index in 0..old.len() {
            if let Some((key, value)) = old.get(index)? {
                self.slots.update(self.slot_for(key)?, |slot| *slot = Some((key, value)))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_keeps_its_values_as_it_grows_out_of_memory() {
        let key = |number: u32| Key::of(&number.to_string());
        let mut map = Map::<u32>::default();
        for number in (0..20_000).chain(0..20_000) {
            map.update(key(number), |sum| *sum += number).unwrap();
        }
        assert!((0..21_000).all(|number| map.get(key(number)).unwrap() == (number < 20_000).then_some(2 * number)));
    }
}
