//! How much a guest may add to the board in its life, since every member stores all of it for good.

use harness_proto::command::Command;
use harness_proto::{Code, NodeId, Result};

use crate::Board;
use crate::table::{Key, Tables};

const MAX_GUEST_BYTES: usize = 1 << 30;
/// What a command's event, receipt and index entries are reckoned at.
const RECORD_BYTES: usize = 512;

impl<T: Tables> Board<T> {
    /// A guest that has used it all can still keep and end the leases that it has.
    pub(crate) fn charge_guest(&mut self, node: NodeId, command: &Command, bytes: usize) -> Result<()> {
        use Command::{Become, Finish, Heed, Presence, Renew, Upkeep, Withdraw};
        if matches!(command, Renew(_) | Upkeep(_) | Withdraw(_) | Heed(_) | Presence(_) | Become(_)) {
            return Ok(());
        }
        let key = Key::<usize>::table("spent").raw(&node.0);
        let spent = self.tables.get(&key)?.unwrap_or(0).saturating_add(bytes + RECORD_BYTES);
        if spent > MAX_GUEST_BYTES && !matches!(command, Finish(_)) {
            let message = format!("a guest adds at most {} MiB to a board, and this node has", MAX_GUEST_BYTES >> 20);
            return Err(Code::TooLarge.error(message, "Ask a peer to invite a new node."));
        }
        self.tables.put(key, &spent)
    }
}
