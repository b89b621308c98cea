//! How much a guest may add to the board in its life, since every member stores all of it for good.

use harness_proto::board::command::Command;
use harness_proto::{Code, NodeId, Result};

use crate::Board;
use crate::table::{Key, Tables};

const MAX_GUEST_BYTES: usize = 1 << 30;
/// An estimate of the size of a command's event, receipt and index entries.
const RECORD_BYTES: usize = 512;

impl<T: Tables> Board<T> {
    /// A guest that has used up its quota can still renew and end its leases.
    pub(crate) fn charge_guest(&mut self, node: NodeId, command: &Command, bytes: usize) -> Result<()> {
        use Command::{AcknowledgeLoss, Finish, KeepAlive, Presence, Renew, SetMemberState, Withdraw};
        if matches!(
            command,
            Renew(_) | KeepAlive(_) | Withdraw(_) | AcknowledgeLoss(_) | Presence(_) | SetMemberState(_)
        ) {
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

#[cfg(test)]
mod tests {
    use harness_proto::SpaceId;
    use harness_proto::board::lease::{Acquire, Finish, LeaseRef, Verdict};

    use super::*;
    use crate::table::{Bytes, Direction, Lookup, Range};

    /// The quota needs no scans.
    #[derive(Default)]
    struct Memory(std::collections::BTreeMap<Bytes, Option<Bytes>>);

    impl Lookup for Memory {
        fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
            Ok(self.0.get(key).cloned().flatten())
        }

        fn scan_bytes(&self, _: Range, _: Direction, _: usize) -> Result<Vec<(Bytes, Bytes)>> {
            Ok(Vec::new())
        }
    }

    impl Tables for Memory {
        fn set_bytes(&mut self, key: Bytes, value: Option<Bytes>) {
            self.0.insert(key, value);
        }
    }

    #[test]
    fn a_guest_that_has_spent_its_share_can_only_end_its_leases() {
        let mut board = Board::load(SpaceId::default(), Memory::default()).unwrap();
        let (take, end) =
            (Acquire::default().into(), Finish::new(LeaseRef::Item("x".parse().unwrap()), Verdict::Done).into());
        board.charge_guest(NodeId([1; 32]), &take, MAX_GUEST_BYTES - RECORD_BYTES).unwrap();
        assert_eq!(board.charge_guest(NodeId([1; 32]), &take, 0).unwrap_err().code, Code::TooLarge);
        board.charge_guest(NodeId([1; 32]), &end, 0).unwrap();
        board.charge_guest(NodeId([2; 32]), &take, 0).unwrap();
    }
}
