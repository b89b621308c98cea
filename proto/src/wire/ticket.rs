use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_NOPAD_NOCASE;
use uuid::Uuid;

use crate::{Address, Code, Digest, Error, NodeId, Result, SpaceId};

const PREFIX: &str = "harness1";
const CHECKSUM_BYTES: usize = 4;

/// An invitation: whom to dial, where, for which space, and the secret that lets its bearer in.
///
/// It is written as one word, so that a double click selects all of it.
#[derive(Clone)]
pub struct Ticket {
    pub inviter: NodeId,
    pub space: SpaceId,
    pub secret: Uuid,
    pub addresses: Vec<Address>,
}

impl Ticket {
    /// What the board keeps in place of a secret.
    pub fn digest(secret: Uuid) -> Digest {
        Digest::of(secret)
    }

    /// The refusal is the same whether the space or the secret is wrong, so that a stranger learns of neither.
    pub fn unknown() -> Error {
        Self::refuse("the inviter doesn't know this ticket")
    }

    pub fn refuse(reason: impl Into<String>) -> Error {
        Code::InvalidTicket.error(reason, "Run `harnessctl invite` on a peer for a new ticket.")
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = BASE32_NOPAD_NOCASE.decode(text.as_bytes()).ok()?;
        let (content, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
        if !Digest::of(content).0.starts_with(checksum) {
            return None;
        }
        let (inviter, rest) = content.split_first_chunk()?;
        let (space, rest) = rest.split_first_chunk()?;
        let (secret, rest) = rest.split_first_chunk()?;
        Some(Self {
            inviter: NodeId(*inviter),
            space: SpaceId(Uuid::from_bytes(*space)),
            secret: Uuid::from_bytes(*secret),
            addresses: str::from_utf8(rest)
                .ok()?
                .split(',')
                .map(|address| address.parse().ok())
                .collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses = self.addresses.iter().map(Address::as_str).collect::<Vec<_>>().join(",");
        let mut bytes =
            [&self.inviter.0[..], self.space.0.as_bytes(), self.secret.as_bytes(), addresses.as_bytes()].concat();
        bytes.extend_from_slice(&Digest::of(&bytes).0[..CHECKSUM_BYTES]);
        write!(f, "{PREFIX}{}", BASE32_NOPAD_NOCASE.encode(&bytes).to_ascii_lowercase())
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse =
            |message| Code::InvalidTicket.error(message, "Copy the whole ticket that `harnessctl invite` printed.");
        // Chat tools and terminals wrap long words.
        let word: String = crate::without_bom(text).split_whitespace().collect::<String>().to_ascii_lowercase();
        let encoded =
            word.strip_prefix(PREFIX).ok_or_else(|| refuse("that is not a ticket: tickets start with harness1"))?;
        Self::decode(encoded).ok_or_else(|| refuse("the ticket is cut short or mistyped"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_survives_wrapping_and_no_other_change() {
        let addresses = vec!["[::1]:7420".parse().unwrap(), "build.example:1".parse().unwrap()];
        let text =
            Ticket { inviter: NodeId([7; 32]), space: SpaceId::default(), secret: Uuid::from_u128(9), addresses }
                .to_string();
        let wrapped = format!(" {}\r\n{}\n", &text[..40], text[40..].to_uppercase());
        assert_eq!(wrapped.parse::<Ticket>().unwrap().to_string(), text);
        for index in 0..text.len() {
            let mut mistyped = text.clone();
            mistyped.replace_range(index..=index, if &text[index..=index] == "a" { "b" } else { "a" });
            assert!(mistyped.parse::<Ticket>().is_err() && text[..index].parse::<Ticket>().is_err(), "{index}");
        }
    }
}
