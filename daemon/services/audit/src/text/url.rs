//! Enough of a URL to tell where it leads. Those in settings hold variables, which a strict parser refuses.

use std::net::IpAddr;

pub struct Url<'a> {
    pub scheme: &'a str,
    /// What comes before an `@`.
    pub user: Option<&'a str>,
    pub host: &'a str,
}

impl<'a> Url<'a> {
    pub fn all_in(text: &'a str) -> impl Iterator<Item = Self> {
        text.match_indices("://").map(|(at, _)| {
            let scheme = text[..at].rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
            let authority = text[at + 3..].split(|c: char| c.is_whitespace() || "/?#\"'\\".contains(c)).next();
            let authority = authority.unwrap_or_default();
            let (user, address) = authority.rsplit_once('@').map_or((None, authority), |(user, at)| (Some(user), at));
            let host = match address.strip_prefix('[') {
                Some(bracketed) => bracketed.split(']').next(),
                None => address.split([':', ')', ',', ';']).next(),
            };
            Self { scheme, user, host: host.unwrap_or_default() }
        })
    }

    /// Known to be another machine. A host that a variable supplies is not.
    pub fn is_remote(&self) -> bool {
        let host = self.host.to_ascii_lowercase();
        let is_local = match host.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
            Err(_) => matches!(&*host, "localhost" | "host.docker.internal") || host.ends_with(".localhost"),
        };
        !is_local && !host.is_empty() && !host.starts_with(['$', '{', '<', '%', '*'])
    }

    pub fn is_plaintext(&self) -> bool {
        ["http", "ws"].iter().any(|scheme| self.scheme.eq_ignore_ascii_case(scheme))
    }
}
