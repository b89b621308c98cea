//! Every request that a node serves, with the action that policy must allow its sender.

use harness_proto::policy::Action;
use harness_proto::wire::message::*;
use serde::{Deserialize, Serialize};

macro_rules! messages {
    ($($type:literal $request:ident needs $action:ident;)+) => {
        #[derive(Deserialize)]
        pub enum Message {
            $(#[serde(rename = $type)] $request($request),)+
        }

        #[derive(Serialize)]
        #[serde(untagged)]
        pub enum Reply {
            $($request(<$request as Request>::Reply),)+
        }

        impl Message {
            pub fn action(&self) -> Action {
                match self {
                    $(Self::$request(_) => Action::$action,)+
                }
            }
        }
    };
}

messages! {
    "space.join" Join needs Join;
    "space.apply" Apply needs Join;
    "space.rejoin" Rejoin needs Sync;
    "space.roster" GetRoster needs Sync;
    "space.reach" GetConnected needs Sync;
    "space.clock" GetClock needs Sync;
    "space.progress" GetProgress needs Sync;
    "board.propose" Propose needs Propose;
    "board.barrier" GetBarrier needs Sync;
    "raft.append" Append needs Raft;
    "raft.prevote" PreVote needs Raft;
    "raft.vote" Vote needs Raft;
    "raft.transfer" Transfer needs Raft;
    "raft.snapshot" Snapshot needs Raft;
    "ledger.sizes" GetLogSizes needs Sync;
    "ledger.page" LogPage needs Sync;
    "ledger.heads" Checkpoints needs Sync;
    "ledger.leaves" GetLeaves needs Sync;
    "ledger.output" GetOutput needs ReadReceipts;
    "mail.deliver" Deliver needs Sync;
    "mail.dead" GetDeadMail needs Oversee;
    "agents.swap" SyncAgents needs Sync;
}
