//! New harnesses: from a template, or lifted out of a repository.

mod eject;
mod mint;
mod rename;
mod target;

use std::collections::BTreeMap;

pub use eject::Ejected;
use harness_proto::{Digest, Result, checked_text};
pub use mint::{Template, mint};
use serde_json::{Value, json};
pub use target::Target;

use crate::inventory::MANIFEST;

const CHECKSUM: &str = ".harness/manifest.sha256";

checked_text!(
    /// Safe as a folder's name, and in any of the files.
    HarnessName, "harness name", 64, |text| {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        match is_plain && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            true => Ok(()),
            false => Err("use ASCII letters, digits, '.', '_' and '-', starting with a letter or a digit"),
        }
    }
);

/// A harness that is not on disk yet, by path.
#[derive(Default)]
pub struct Files(BTreeMap<String, File>);

struct File {
    bytes: Vec<u8>,
    is_executable: bool,
}

impl Files {
    pub fn paths(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        str::from_utf8(&self.0.get(path)?.bytes).ok()
    }

    pub fn put(&mut self, path: &str, text: impl Into<String>) {
        self.0.insert(path.into(), File { bytes: text.into().into(), is_executable: false });
    }

    /// Adds the manifest, with MetaHarness's keys. `about` has those that say where the files came from.
    fn seal(&mut self, name: &HarnessName, mut about: Value) -> Result<()> {
        about["schema"] = 1.into();
        about["generator"] = concat!("harnessctl ", env!("CARGO_PKG_VERSION")).into();
        about["template_version"] = env!("CARGO_PKG_VERSION").into();
        about["vars"] = json!({"name": name});
        about["files"] = self.0.iter().map(|(path, file)| (path.clone(), Digest::of(&file.bytes).hex())).collect();
        let manifest = crate::pretty(&about)?;
        self.put(CHECKSUM, Digest::of(&manifest).hex() + "\n");
        self.put(MANIFEST, manifest);
        Ok(())
    }
}
