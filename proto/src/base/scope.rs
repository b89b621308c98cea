use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

checked_text!(
    /// A path or glob from a repository's root, with `/` between its parts. The root itself is `.`.
    RepoPath, "path", 1024, |text| {
        if text.contains(char::is_control) || text.contains('\\') {
            Err("it holds a control character or a backslash; separate folders with '/'")
        } else if text != "." && text.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            Err("it must run from the repository's root, with no empty, '.' or '..' parts")
        } else {
            Ok(())
        }
    }
);

/// The files that a lease or an item is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Scope {
    /// A glob covers what it matches, and a plain path covers itself and all below it.
    Pattern(RepoPath),
    /// One file, which has nothing below it.
    File { file: RepoPath },
}

impl RepoPath {
    /// The nearest valid path to the name of a real file, which lies in the same folders.
    pub fn of_file(name: &[u8]) -> crate::Result<Self> {
        let text = String::from_utf8_lossy(name).replace(|c: char| c.is_control() || c == '\\', "\u{fffd}");
        text[..text.floor_char_boundary(Self::MAX_BYTES)].trim_end_matches('/').parse()
    }
}

impl Scope {
    pub fn path(&self) -> &RepoPath {
        match self {
            Self::Pattern(path) | Self::File { file: path } => path,
        }
    }
}

// Written by hand, because a derived untagged enum would hide what is wrong with the path.
impl<'de> Deserialize<'de> for Scope {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a path, a glob or {\"file\": PATH}")]
        enum Unchecked {
            Pattern(String),
            File { file: String },
        }
        match Unchecked::deserialize(deserializer)? {
            Unchecked::Pattern(path) => path.parse().map(Self::Pattern),
            Unchecked::File { file } => file.parse().map(|file| Self::File { file }),
        }
        .map_err(serde::de::Error::custom)
    }
}
