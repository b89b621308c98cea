//! What this node tells its spaces about itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use harness_proto::board::member::{Applicant, Presence};
use harness_proto::{Address, Label, Name};

use crate::net::Net;

pub struct LocalNode {
    pub net: Arc<Net>,
    pub name: Name,
    /// The operator gave the name, which was not just taken from the machine.
    pub name_is_chosen: bool,
    pub roaming: bool,
    /// The addresses to give to peers. If it is empty, the node gives those that it listens on.
    pub advertise: Vec<Address>,
    pub capabilities: BTreeSet<Label>,
}

impl LocalNode {
    pub fn presence(&self) -> Presence {
        let addresses = if self.advertise.is_empty() { self.net.own_addresses() } else { self.advertise.clone() };
        let key = Some(self.net.key().public()).filter(|key| *key != self.net.id().first_key());
        Presence {
            addresses,
            roaming: self.roaming,
            capabilities: self.capabilities.clone(),
            key,
            retirement: None,
            rules: Some(harness_board::RULES),
        }
    }

    pub fn applicant(&self) -> Applicant {
        Applicant { name: self.name.clone(), name_is_chosen: self.name_is_chosen, presence: self.presence() }
    }
}
