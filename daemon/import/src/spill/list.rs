//! A growable array of small values, in pages.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use harness_proto::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::no_room;

const CACHE_BYTES: usize = 256 << 10;
/// Few, because a map reads a page for one value.
const PAGE_VALUES: u32 = 8;

/// A value made of numbers, flags and enums.
pub trait Plain: Copy + Default + Serialize + DeserializeOwned {}

impl<T: Copy + Default + Serialize + DeserializeOwned> Plain for T {}

#[derive(Default)]
pub struct List<T> {
    length: u32,
    pages: RefCell<Pages<T>>,
}

#[derive(Default)]
struct Pages<T> {
    /// Each page can be in only one of these slots, so finding it takes no search.
    cache: Vec<Page<T>>,
    file: Option<File>,
    pages_in_file: u32,
}

#[derive(Default)]
struct Page<T> {
    number: u32,
    is_changed: bool,
    values: [T; PAGE_VALUES as usize],
}

impl<T: Plain> List<T> {
    pub fn of_defaults(length: u32) -> Self {
        Self { length, ..Self::default() }
    }

    pub fn len(&self) -> u32 {
        self.length
    }

    pub fn get(&self, index: u32) -> Result<T> {
        Ok(self.pages.borrow_mut().load(index / PAGE_VALUES)?.values[(index % PAGE_VALUES) as usize])
    }

    pub fn update<R>(&mut self, index: u32, change: impl FnOnce(&mut T) -> R) -> Result<R> {
        let page = self.pages.get_mut().load(index / PAGE_VALUES)?;
        page.is_changed = true;
        Ok(change(&mut page.values[(index % PAGE_VALUES) as usize]))
    }

    pub fn push(&mut self, value: T) -> Result<()> {
        let index = self.length;
        self.length = index.checked_add(1).ok_or_else(|| no_room("it holds too many records"))?;
        self.update(index, |last| *last = value)
    }

    pub fn pop(&mut self) -> Result<Option<T>> {
        let Some(last) = self.length.checked_sub(1) else { return Ok(None) };
        self.length = last;
        self.get(last).map(Some)
    }
}

impl<T: Plain> Pages<T> {
    const SLOTS: u32 = (CACHE_BYTES / size_of::<Page<T>>()) as u32;
    /// In postcard, a number takes at most half as many bytes again as in memory.
    const STORED_BYTES: usize = size_of::<Page<T>>() * 3 / 2;

    fn load(&mut self, number: u32) -> Result<&mut Page<T>> {
        let slot = (number % Self::SLOTS) as usize;
        self.cache.extend((self.cache.len()..=slot).map(|number| Page { number: number as u32, ..Page::default() }));
        if self.cache[slot].number != number {
            self.write_back(slot)?;
            self.cache[slot] = Page { number, is_changed: false, values: self.read(number)?.unwrap_or_default() };
        }
        Ok(&mut self.cache[slot])
    }

    fn write_back(&mut self, slot: usize) -> Result<()> {
        let Page { number, is_changed: true, values } = self.cache[slot] else { return Ok(()) };
        let mut bytes = vec![0; Self::STORED_BYTES];
        postcard::to_slice(&Some(values), &mut bytes).map_err(no_room)?;
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(no_room)?;
        self.file.insert(file).write_all_at(&bytes, Self::offset(number)).map_err(no_room)?;
        self.pages_in_file = self.pages_in_file.max(number + 1);
        Ok(())
    }

    /// A page that was never written is a hole in the file, whose zeros read as `None`.
    fn read(&self, number: u32) -> Result<Option<[T; PAGE_VALUES as usize]>> {
        let Some(file) = self.file.as_ref().filter(|_| number < self.pages_in_file) else { return Ok(None) };
        let mut bytes = vec![0; Self::STORED_BYTES];
        file.read_exact_at(&mut bytes, Self::offset(number)).map_err(no_room)?;
        postcard::from_bytes(&bytes).map_err(no_room)
    }

    fn offset(number: u32) -> u64 {
        u64::from(number) * Self::STORED_BYTES as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_far_larger_than_its_cache_behaves_as_a_vector() {
        let length = (CACHE_BYTES / 4) as u32;
        let (mut list, mut model) = (List::<(u64, u16)>::of_defaults(length), vec![(0, 0); length as usize]);
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..40_000 {
            let (index, value) = (dice.u32(..list.len()), (dice.u64(..), u16::MAX));
            match dice.u8(..4) {
                0 => assert_eq!(list.pop().unwrap(), model.pop()),
                1 => list.push(value).map(|()| model.push(value)).unwrap(),
                _ => assert_eq!(
                    list.update(index, |old| std::mem::replace(old, value)).unwrap(),
                    std::mem::replace(&mut model[index as usize], value)
                ),
            }
        }
        assert_eq!(Vec::from_iter((0..list.len()).map(|index| list.get(index).unwrap())), model);
        assert!(list.pages.borrow().cache.len() * size_of::<Page<(u64, u16)>>() <= CACHE_BYTES);
    }
}
