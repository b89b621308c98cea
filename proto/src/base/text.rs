//! Strings with rules. The rules use no Unicode tables, so every release reads them alike.

use std::borrow::Cow;
use std::io;
use std::net::SocketAddr;

use uuid::Uuid;

checked_text!(
    /// The name of a node, an agent or a space.
    Name, "name", 64, word
);
checked_text!(
    /// What makes a write safe to repeat.
    RequestId, "request id", 128, |text| {
        rule(!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()), "use printable ASCII with no spaces")
    }
);
checked_text!(ItemId, "item id", 128, |text| {
    line(text)?;
    rule(!text.contains(' ') && !text.starts_with('-'), "it can't hold a space or start with '-'")
});
checked_text!(Label, "label", 255, line);
checked_text!(
    /// Something other than files that agents take turns at. Compared exactly, across the whole space.
    Resource, "resource", 128, line
);
checked_text!(
    /// What every worktree and clone of one repository has in common.
    RepoId, "repository id", 255, line
);
checked_text!(
    /// A git tree's id, in SHA-1 or SHA-256, or the start of one.
    TreeId, "tree id", 64, git_object
);
checked_text!(CommitId, "commit id", 64, git_object);
checked_text!(Title, "title", 2048, |text| rule(!text.trim().is_empty(), "it is empty"));
checked_text!(
    /// A body, a note or a reason.
    Text, "text", 64 * 1024, |_| Ok(())
);
checked_text!(
    /// Where a node can be dialled: `HOST:PORT`.
    Address, "address", 261, |text| {
        let named = |(host, port): (&str, &str)| word(host).is_ok() && port.parse::<u16>().is_ok_and(|port| port != 0);
        let valid = match text.parse::<SocketAddr>() {
            Ok(address) => address.port() != 0 && !address.ip().is_unspecified(),
            Err(_) => text.rsplit_once(':').is_some_and(named),
        };
        rule(valid, "write the HOST:PORT that other nodes dial, such as 192.0.2.7:7420")
    }
);

impl Name {
    /// The nearest valid name to a host's, a user's or a folder's, with room left for a suffix.
    pub fn approximate(text: &str) -> Option<Self> {
        let plain: String = text.chars().map(|c| if in_word(c) { c } else { '-' }).take(Self::MAX_BYTES - 16).collect();
        plain.trim_matches(|c: char| !c.is_ascii_alphanumeric()).parse().ok()
    }
}

impl From<Uuid> for RequestId {
    fn from(id: Uuid) -> Self {
        Self(id.to_string().into())
    }
}

/// Text as editors and shells save it: UTF-8, or UTF-16 after a byte order mark, which is dropped.
pub fn decode_text(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, encoding, true) => {
            let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
            Err(io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not valid {}", encoding.name())))
        }
    }
}

/// For text that arrives as a string, or whose file is written back with the same byte order mark.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The byte order mark that `text` starts with, or nothing.
pub fn bom_of(text: &str) -> &str {
    &text[..text.len() - without_bom(text).len()]
}

/// The line of `text`, from 1, that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

fn rule(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

fn word(text: &str) -> Result<(), &'static str> {
    let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(in_word);
    rule(valid, "use ASCII letters, digits, '.', '_' and '-', starting with a letter or a digit")
}

fn git_object(text: &str) -> Result<(), &'static str> {
    let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    rule(text.len() >= 4 && is_hex, "it is 4 to 64 hex digits")
}

fn line(text: &str) -> Result<(), &'static str> {
    rule(!text.is_empty(), "it is empty")?;
    rule(!text.contains(char::is_control), "it holds a control character")?;
    rule(text.trim_ascii() == text, "it starts or ends with a space")
}
