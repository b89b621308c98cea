//! What each call needs of policy. The board's commands say it themselves.

use crate::policy::Action::*;
use crate::policy::{Guarded, Need};
use crate::secrets::refuse_in;
use crate::{Result, api};

needs! {
    api::GetStatus, api::Examine, api::GetOverview, api::ListRights => Status;
    api::Stop, api::Join, api::ListSpaces, api::CreateSpace, api::UseSpace, api::LeaveSpace => Administer;
    api::TakeBackup, api::RotateKey, api::ReloadPolicy, api::Explain, api::OpenDashboard => Administer;
    api::ListPeers, api::ListAgents, api::ListGrants => ReadPeers;
    api::ListItems, api::Export, api::ListEvents, api::ListQueue, api::GetReport => ReadWork;
    api::AwaitWork, api::GetProspects, api::GetPrices, api::ListBlocked, api::ShowBranch => ReadWork;
    api::Check, api::ListLeases, api::ListLosses, api::FindLeases, api::GetTimeline => ReadLeases;
    api::ListReceipts, api::ExportReceipts, api::ShowReceipt, api::VerifyLedger, api::FindPass => ReadReceipts;
    api::ListRetirements => ReadReceipts;
    api::ReadInbox, api::Acknowledge, api::ReadOutbox => ReadMail;
    api::AwaitTurn, api::Keep, api::Attend => Keep;
    api::RufloManifest, api::RufloList => ReadPeers;
    api::RufloJoin, api::RufloSetState, api::RufloRemove => Administer;
    api::FindItems => AddWork;
    api::RecoverSpace => Recover;
    api::ListDeadMail => Oversee;
}

needs! {
    api::Invite: |call| Need::on(Invite, call.role);
    api::GovernPeer: |call| Need::on(call.measure.action(), &call.node);
    api::UseTool: |call| Need::on(CallTool, &call.tool);
    api::SendMail: |call| Need::on(SendMail, &call.to);
    api::RufloSend: |call| Need::on(SendMail, format_args!("{}@ruflo", call.peer));
    api::RecordRun: |call| Need::about(Record, call.item.as_ref(), []);
    api::Gate: |call| if call.publish { Publish } else { ReadReceipts }.into();
    api::ShowItem: |call| Need::about(ReadWork, Some(&call.id), []);
}

impl Guarded for api::ShowLogs {
    fn need(&self) -> Need {
        ReadReceipts.into()
    }

    fn needs(&self) -> Vec<Need> {
        vec![self.need(), ReadOutput.into()]
    }
}

impl Guarded for api::ShowDiff {
    fn need(&self) -> Need {
        Need::about(ReadWork, Some(&self.id), [])
    }

    /// Like output, a diff may hold a secret.
    fn needs(&self) -> Vec<Need> {
        vec![self.need(), ReadOutput.into()]
    }
}

impl Guarded for api::ReadOutput {
    fn need(&self) -> Need {
        ReadOutput.into()
    }
}

impl Guarded for api::AppendOutput {
    fn need(&self) -> Need {
        Record.into()
    }

    /// It is masked instead.
    fn check_text(&self) -> Result<()> {
        Ok(())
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
        Need::about(AddWork, None, self.items.iter().flat_map(|(_, item)| &item.paths))
    }

    fn check_text(&self) -> Result<()> {
        self.items.iter().try_for_each(|(line, item)| refuse_in(item).map_err(|error| error.at_line(*line)))
    }
}
