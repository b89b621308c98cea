//! A view's pairs as a file, which is the body of a snapshot and of a backup.
//!
//! Each pair is a key and a value, each after its length as four big-endian bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::Path;

use harness_board::table::{Bytes, Key, Lookup};
use harness_proto::{Digest, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{Changes, View};

const MAX_FIELD_BYTES: u32 = 16 << 20;
const COMMIT_BYTES: usize = 2 << 20;

/// What a signature or a header says of a dump, so that a damaged one is never loaded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub bytes: u64,
    pub digest: Digest,
}

/// Writes `view` to a nameless file in `scratch`. The caller keeps the view from changing meanwhile.
pub fn write(view: &View, scratch: &Path) -> Result<(File, Summary)> {
    let mut out = BufWriter::new(tempfile::tempfile_in(scratch).map_err(Error::storage)?);
    view.walk_bytes(Key::<()>::root().all(), |key, value| {
        for field in [key, value] {
            out.write_all(&(field.len() as u32).to_be_bytes())
                .and_then(|()| out.write_all(field))
                .map_err(Error::storage)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let mut file = out.into_inner().map_err(Error::storage)?;
    file.rewind().map_err(Error::storage)?;
    let summary = summarize(&mut file).map_err(Error::storage)?;
    Ok((file, summary))
}

/// Reads from the file's position to its end, and goes back.
pub fn summarize(file: &mut File) -> io::Result<Summary> {
    let start = file.stream_position()?;
    let digest = Digest::of_reader(BufReader::new(&*file))?;
    let bytes = file.stream_position()? - start;
    file.seek(io::SeekFrom::Start(start))?;
    Ok(Summary { bytes, digest })
}

/// Commits the pairs from the file's position onwards into `view`.
pub async fn load(file: File, view: &View) -> Result<()> {
    let mut reader = BufReader::new(file);
    loop {
        let target = view.clone();
        let changes;
        (reader, changes) = spawn_blocking(move || read_some(&mut reader, &target).map(|changes| (reader, changes)))
            .await
            .map_err(Error::internal)?
            .map_err(Error::storage)?;
        if changes.is_empty() {
            return Ok(());
        }
        view.store().commit(changes).await?;
    }
}

fn read_some(reader: &mut impl BufRead, view: &View) -> io::Result<Changes> {
    let (mut changes, mut bytes) = (Changes::new(), 0);
    while bytes < COMMIT_BYTES && !reader.fill_buf()?.is_empty() {
        let (key, value) = (read_field(reader)?, read_field(reader)?);
        bytes += key.len() + value.len();
        changes.insert(view.full_key(&key), Some(value));
    }
    Ok(changes)
}

fn read_field(reader: &mut impl Read) -> io::Result<Bytes> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if length > MAX_FIELD_BYTES {
        return Err(io::Error::other("a record is longer than any that is ever written"));
    }
    let mut field = vec![0; length as usize];
    reader.read_exact(&mut field)?;
    Ok(field)
}
