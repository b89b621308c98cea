//! Reading a repository's files, which may be anything: huge, binary, or not files at all.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use harness_proto::{Code, Error, line_at, without_bom};
use jsonc_parser::ParseOptions;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_SETTINGS_BYTES: u64 = 1024 * 1024;

/// A file that could not be read or understood, or a limit that was reached. It never quotes the file.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub file: String,
    pub message: String,
}

/// The directory that is being mapped, and what has gone wrong in it so far.
pub(crate) struct Reader<'a> {
    pub root: &'a Path,
    pub problems: Vec<Problem>,
}

impl<'a> Reader<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, problems: Vec::new() }
    }

    pub fn relative(&self, path: &Path) -> String {
        path.strip_prefix(self.root).unwrap_or(path).display().to_string()
    }

    pub fn report(&mut self, path: &Path, message: impl Into<String>) {
        let problem = Problem { file: self.relative(path), message: message.into() };
        // Some hosts' files are read for their rules, and then again for their servers.
        if !self.problems.iter().rev().take(8).any(|recent| *recent == problem) {
            self.problems.push(problem);
        }
    }

    /// The start of a text file. Only a file that is absent gives `None` without a report.
    pub fn head(&mut self, path: &Path, max_bytes: u64) -> Option<String> {
        let mut bytes = Vec::new();
        // Opening a named pipe would wait for ever.
        let read = path.metadata().and_then(|found| match found.is_file() {
            true => File::open(path)?.take(max_bytes).read_to_end(&mut bytes),
            false => Err(std::io::Error::other("it is not a regular file")),
        });
        let fault = match read.map(|_| str::from_utf8(&bytes)) {
            Err(cause) if is_absent(&cause) && !path.is_symlink() => return None,
            Err(cause) => format!("can't read it: {cause}"),
            Ok(Err(cause)) if cause.error_len().is_some() => "it is not UTF-8".into(),
            Ok(_) => return Some(without_bom(&String::from_utf8_lossy(&bytes)).into()),
        };
        self.report(path, fault);
        None
    }

    /// A file of TOML, or of JSON with the comments and trailing commas that editors allow.
    pub fn settings<T: DeserializeOwned>(&mut self, path: &Path) -> Option<T> {
        if path.metadata().is_ok_and(|found| found.len() > MAX_SETTINGS_BYTES) {
            self.report(path, format!("it is over {MAX_SETTINGS_BYTES} bytes"));
            return None;
        }
        let text = self.head(path, MAX_SETTINGS_BYTES).filter(|text| !text.trim().is_empty())?;
        let parsed = if path.extension().is_some_and(|ending| ending == "toml") { toml(&text) } else { json(&text) };
        parsed.and_then(from_object).map_err(|fault| self.report(path, fault)).ok()
    }
}

pub(crate) fn is_absent(cause: &std::io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(crate) fn unwritable(folder: &Path, cause: &std::io::Error) -> Error {
    let message = format!("can't write to {}: {cause}", folder.display());
    Code::StorageFailed.error(message, "Check the disk, or give a --home that this user can write to.")
}

pub(crate) fn from_object<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    if !value.is_object() {
        return Err("it is not an object".into());
    }
    serde_path_to_error::deserialize(value).map_err(wrong_type)
}

/// Says where a value has the wrong shape. Serde's own message would quote the value, which may be a secret.
pub(crate) fn wrong_type(cause: serde_path_to_error::Error<serde_json::Error>) -> String {
    format!("`{}` has the wrong type", cause.path())
}

fn json(text: &str) -> Result<Value, String> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    jsonc_parser::parse_to_serde_value(text, &options)
        .map_err(|cause| format!("line {}: it is not valid JSON", cause.line_display()))
}

fn toml(text: &str) -> Result<Value, String> {
    toml::from_str(text).map_err(|cause| {
        format!("line {}: it is not valid TOML", cause.span().map_or(1, |span| line_at(text, span.start)))
    })
}
