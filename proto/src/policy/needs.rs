//! What each call and each command needs.

use super::Action::{self, *};
use super::{Guarded, Need};
use crate::lease::{self, Hold, LeaseRef, Target};
use crate::member::{self, Measure};
use crate::secrets::refuse_in;
use crate::{ItemId, Result, Scope, api, grant, guard, token, work};

macro_rules! needs {
    ($($($type:ty),+ => $action:ident;)+) => {
        $($(impl Guarded for $type {
            fn need(&self) -> Need {
                $action.into()
            }
        })+)+
    };
    ($($type:ty: |$call:ident| $need:expr;)+) => {
        $(impl Guarded for $type {
            fn need(&self) -> Need {
                let $call = self;
                $need
            }
        })+
    };
}

needs! {
    api::GetStatus, api::Examine, api::GetOverview, api::ListRights => Status;
    api::Stop, api::Join, api::ListSpaces, api::CreateSpace, api::UseSpace, api::LeaveSpace => Administer;
    api::TakeBackup, api::RotateKey, api::ReloadPolicy, api::Explain, api::OpenDashboard => Administer;
    api::ListPeers, api::ListAgents, api::ListGrants => ReadPeers;
    api::ListItems, api::Export, api::ListEvents => ReadWork;
    api::Check, api::ListLeases, api::ListLosses => ReadLeases;
    api::ListReceipts, api::ExportReceipts, api::ShowReceipt, api::ShowLogs, api::VerifyLedger, api::FindPass => ReadReceipts;
    api::ReadInbox, api::Acknowledge, api::ReadOutbox => ReadMail;
    api::AwaitTurn, api::Keep, api::Attend, lease::Renew, lease::Withdraw, lease::Upkeep, guard::Heed => Keep;
    token::CreateToken, token::ListTokens, token::RevokeToken => Tokens;
    api::RufloManifest, api::RufloList => ReadPeers;
    api::RufloJoin, api::RufloSetState, api::RufloRemove => Administer;
    api::RecoverSpace => Recover;
    api::ListDeadMail => Oversee;
    grant::RevokeGrant => Grant;
    member::Admit => Invite;
    member::Apply, member::Reseat, member::Presence, member::Become => Sync;
}

needs! {
    api::Invite: |call| Need::on(Invite, call.role);
    member::Issue: |call| Need::on(Invite, call.role);
    api::GovernPeer: |call| Need::on(measure(call.measure), &call.node);
    member::Govern: |call| Need::on(measure(call.measure), call.node);
    grant::AddGrant: |call| Need::on(Grant, call.action);
    api::UseTool: |call| Need::on(CallTool, &call.tool);
    api::SendMail: |call| Need::on(SendMail, &call.to);
    api::RufloSend: |call| Need::on(SendMail, format_args!("{}@ruflo", call.peer));
    api::RecordRun: |call| about(Record, call.item.as_ref(), []);
    api::Gate: |call| if call.publish { Publish } else { ReadReceipts }.into();
    api::ShowItem: |call| about(ReadWork, Some(&call.id), []);
    work::AddItem: |call| about(AddWork, call.id.as_ref(), &call.paths);
    work::ImportItems: |call| about(AddWork, None, call.items.iter().flat_map(|item| &item.paths));
    work::EditItem: |call| about(EditWork, Some(&call.id), &call.paths.add);
    work::ReopenItem: |call| about(EditWork, Some(&call.id), []);
    work::AddNote: |call| about(NoteWork, Some(&call.id), []);
    work::CancelItem: |call| about(CancelWork, Some(&call.id), []);
    lease::Extend: |call| holding(Lock, None, &call.hold);
    lease::Handoff: |call| Need::on(Handoff, &call.to);
    lease::TakeOver: |call| if call.reason.is_some() { Steal } else { Handoff }.into();
    guard::Inspect: |call| Need { paths: call.paths.iter().map(ToString::to_string).collect(), ..Edit.into() };
}

impl Guarded for lease::Acquire {
    fn need(&self) -> Need {
        match &self.target {
            None => holding(Lock, None, &self.hold),
            Some(Target::Item { id, .. }) => holding(Claim, Some(id), &self.hold),
            Some(Target::Next { .. }) => holding(Claim, None, &self.hold),
        }
    }

    fn needs(&self) -> Vec<Need> {
        let claim = self.need();
        let creates = matches!(self.target, Some(Target::Item { create: true, .. }));
        let locks = self.target.is_some() && !self.hold.is_empty();
        let more = [creates.then_some(AddWork), locks.then_some(Lock)].into_iter().flatten();
        [claim.action].into_iter().chain(more).map(|action| Need { action, ..claim.clone() }).collect()
    }
}

impl Guarded for lease::Finish {
    fn need(&self) -> Need {
        about(Finish, if let LeaseRef::Item(id) = &self.lease { Some(id) } else { None }, [])
    }

    /// Its receipts were checked when they were recorded.
    fn check_text(&self) -> Result<()> {
        refuse_in(&serde_json::json!({"note": self.note, "branch": self.branch}))
    }
}

impl Guarded for api::SubmitAction {
    fn need(&self) -> Need {
        Record.into()
    }

    /// Only its digest and a few checked fields go into the receipt.
    fn check_text(&self) -> Result<()> {
        Ok(())
    }
}

impl Guarded for api::Import {
    fn need(&self) -> Need {
        about(AddWork, None, self.items.iter().flat_map(|(_, item)| &item.paths))
    }

    fn check_text(&self) -> Result<()> {
        self.items.iter().try_for_each(|(line, item)| refuse_in(item).map_err(|error| error.at_line(*line)))
    }
}

fn measure(measure: Measure) -> Action {
    match measure {
        Measure::Approve => Approve,
        Measure::Suspend | Measure::Resume => Suspend,
        Measure::Evict => Evict,
    }
}

fn about<'a>(action: Action, item: Option<&ItemId>, paths: impl IntoIterator<Item = &'a Scope>) -> Need {
    let paths = paths.into_iter().map(|scope| scope.path().to_string()).collect();
    Need { item: item.map(ToString::to_string), paths, ..action.into() }
}

fn holding(action: Action, item: Option<&ItemId>, hold: &Hold) -> Need {
    Need { resources: hold.resources.iter().map(ToString::to_string).collect(), ..about(action, item, &hold.paths) }
}
