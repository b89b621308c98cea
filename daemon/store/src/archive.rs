//! The file format of snapshots and backups: a line that gives the format, then one line of JSON for each record.
//!
//! ```text
//! {"format":2}
//! {"path":["note","fix-login",1],"value":{"by":"ada@laptop","at":"2026-01-01T00:00:00.000Z","text":"Started."}}
//! ```

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::Path;

use data_encoding::BASE64;
use harness_board::table::{Bytes, Key, Lookup};
use harness_proto::wire::raft::Checksum;
use harness_proto::{Code, Digest, Error, Result};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::schema::{self, Content, Table};
use crate::threads::blocking;
use crate::{Changes, FORMAT, View};

pub(crate) const MAX_RECORD_BYTES: u64 = 32 << 20;
const COMMIT_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
struct Header {
    format: u32,
}

#[derive(Deserialize)]
struct Record<'a> {
    path: Vec<Value>,
    /// Binary content is a string in base64.
    #[serde(borrow)]
    value: &'a RawValue,
}

/// Writes `view`, which holds `tables`, to a nameless file in `scratch`. The caller keeps the view from changing.
pub fn write(view: &impl Lookup, tables: &[Table], scratch: &Path) -> Result<(File, Checksum)> {
    let mut out = BufWriter::new(tempfile::tempfile_in(scratch).map_err(Error::storage)?);
    writeln!(out, r#"{{"format":{FORMAT}}}"#).map_err(Error::storage)?;
    view.walk_bytes(Key::<()>::root().all(), |key, value| {
        let unlisted = || Error::internal(format!("no table of the schema has the key {}", key.escape_ascii()));
        let (path, content) = schema::path_of(tables, key).ok_or_else(unlisted)?;
        let path = Value::from(path);
        let written = match content {
            Content::Binary => writeln!(out, r#"{{"path":{path},"value":"{}"}}"#, BASE64.encode(value)),
            _ => writeln!(out, r#"{{"path":{path},"value":{}}}"#, str::from_utf8(value).map_err(Error::storage)?),
        };
        written.map(ControlFlow::Continue).map_err(Error::storage)
    })?;
    let mut file = out.into_inner().map_err(Error::storage)?;
    let checksum = file.rewind().and_then(|()| checksum(&mut file)).map_err(Error::storage)?;
    Ok((file, checksum))
}

/// The checksum of the file from its position to its end. The position is left as it was.
pub fn checksum(file: &mut File) -> io::Result<Checksum> {
    let start = file.stream_position()?;
    let digest = Digest::of_reader(BufReader::new(&*file))?;
    let bytes = file.stream_position()? - start;
    file.seek(io::SeekFrom::Start(start))?;
    Ok(Checksum { bytes, digest })
}

/// Commits the archive at the file's position into `view`.
pub async fn load(file: File, tables: &'static [Table], view: &View) -> Result<()> {
    let mut reader = BufReader::new(file);
    let Header { format } = serde_json::from_slice(&read_line(&mut reader)?).map_err(Error::storage)?;
    if format != FORMAT {
        return Err(unsupported(format!("the records have format {format}, and this release knows format {FORMAT}")));
    }
    load_records(reader, view, move |reader| {
        let line = read_line(reader)?;
        let Record { path, value } = serde_json::from_slice(&line).map_err(Error::storage)?;
        match schema::key_of(tables, &path) {
            Some((key, Content::Binary)) => {
                Ok((key, BASE64.decode(value.get().trim_matches('"').as_bytes()).map_err(Error::storage)?))
            }
            Some((key, _)) => Ok((key, value.get().into())),
            None => Err(unsupported(format!("this release doesn't know the record {}", Value::from(path)))),
        }
    })
    .await
}

/// Commits each key and value that `read` finds, until the file ends, in commits of bounded size.
pub(crate) async fn load_records(
    mut reader: BufReader<File>,
    view: &View,
    read: impl Fn(&mut BufReader<File>) -> Result<(Bytes, Bytes)> + Copy + Send + 'static,
) -> Result<()> {
    loop {
        let target = view.clone();
        let read_some = move || {
            let mut changes = Changes::new();
            let mut bytes = 0;
            while bytes < COMMIT_BYTES && !reader.fill_buf().map_err(Error::storage)?.is_empty() {
                let (key, value) = read(&mut reader)?;
                bytes += key.len() + value.len();
                changes.insert(target.full_key(&key).into(), Some(value.into()));
            }
            Ok::<_, Error>((reader, changes))
        };
        let changes;
        (reader, changes) = blocking(read_some).await?;
        if changes.is_empty() {
            return Ok(());
        }
        view.store().commit(changes).await?;
    }
}

fn read_line(reader: &mut BufReader<File>) -> Result<Bytes> {
    let mut line = Vec::new();
    reader.take(MAX_RECORD_BYTES).read_until(b'\n', &mut line).map_err(Error::storage)?;
    Ok(line)
}

fn unsupported(message: String) -> Error {
    Code::UnsupportedFormat.error(message, "Upgrade harnessd on this node.")
}
