//! Values of any size, which are all written and then read back in any order.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

use harness_proto::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{List, no_room};

pub struct Spool<T> {
    file: BufWriter<File>,
    written: u64,
    /// Where each value starts, and its length.
    extents: List<(u64, usize)>,
    values: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn new() -> Result<Self> {
        let file = BufWriter::new(tempfile::tempfile().map_err(no_room)?);
        Ok(Self { file, written: 0, extents: List::default(), values: PhantomData })
    }

    pub fn count(&self) -> u32 {
        self.extents.len()
    }

    /// Returns its size in JSON.
    pub fn push(&mut self, value: &T) -> Result<usize> {
        let bytes = serde_json::to_vec(value).map_err(Error::internal)?;
        self.file.write_all(&bytes).map_err(no_room)?;
        self.extents.push((self.written, bytes.len()))?;
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    /// The value, and its size in JSON.
    pub fn get(&mut self, index: u32) -> Result<(T, usize)> {
        let (start, length) = self.extents.get(index)?;
        let mut bytes = vec![0; length];
        self.file.flush().and_then(|()| self.file.get_ref().read_exact_at(&mut bytes, start)).map_err(no_room)?;
        Ok((serde_json::from_slice(&bytes).map_err(no_room)?, length))
    }
}
