//! What a guard decides when it can't ask the daemon, from the files that the node left in its home.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::SystemTime;

use harness_board::{Inspector, LeaseJournal, fold};
use harness_config::{EditRule, LeaseFiles, Processes};
use harness_proto::board::guard::{GuardPoint, Inspect};
use harness_proto::board::lease::Process;
use harness_proto::{Agent, Code, RepoPath, Result};

use crate::client::Client;
use crate::client::launch::is_running;

/// Judges by the copy of the leases, and refuses what the policy might. `None` if there is no copy here.
pub fn by_last_known_leases(client: &Client, ask: &Inspect) -> Option<Result<()>> {
    judge(client, ask, true)
}

/// The same, if only a sandbox keeps this process from a daemon that runs and hears its leader. Its copy is then current.
pub fn by_current_leases(client: &Client, ask: &Inspect) -> Option<Result<()>> {
    let refusal = UnixStream::connect(client.home.socket().ok()?).err()?;
    if refusal.kind() != ErrorKind::PermissionDenied || !is_running(&client.home) {
        return None;
    }
    let files = client.home.lease_files();
    // A node in no space has no leases, but its policy still counts.
    let Some(space) = files.read_index().ok()?.find(client.space.as_ref()) else {
        return (client.remote.is_none()
            && client.space.is_none()
            && ask.fence.is_none()
            && ask.landing != GuardPoint::Edit)
            .then(|| check_edit_rules(&files, &ask.paths));
    };
    judge(client, ask, false).filter(|_| !files.cut_off_mark(space).exists())
}

fn judge(client: &Client, ask: &Inspect, stale: bool) -> Option<Result<()>> {
    let files = client.remote.is_none().then(|| client.home.lease_files())?;
    match check_edit_rules(&files, &ask.paths) {
        Ok(()) => check_leases(client, &files, ask, stale),
        refusal => Some(refusal),
    }
}

fn check_leases(client: &Client, files: &LeaseFiles, ask: &Inspect, stale: bool) -> Option<Result<()>> {
    let index = files.read_index().ok()?;
    let space = index.find(client.space.as_ref())?;
    let journal = Some(LeaseJournal::parse(&std::fs::read(files.of(space)).ok()?)).filter(|read| read.length > 0)?;
    let agent = Agent { node: index.node, name: client.agent.clone() };
    // The wall clock can't show that a lease has ended: space time may be standing still, or another node renewing it.
    let outlasts_expiry = |node, process: Option<Process>| {
        node != index.node || process.is_none_or(|process| Processes::default().find(process).is_some())
    };
    let inspector = Inspector {
        agent: &agent,
        wall: SystemTime::now().into(),
        stale,
        outlasts_expiry: &outlasts_expiry,
        has_written: &|_, _| false,
    };
    Some(journal.inspect(space, ask, &inspector))
}

/// Only the daemon can evaluate a rule, so a path that one might forbid is refused.
fn check_edit_rules(files: &LeaseFiles, paths: &[RepoPath]) -> Result<()> {
    let unreadable = |cause| vec![EditRule { name: format!("that can't be read ({cause})"), starts: None }];
    let rules = files.read_edit_rules().unwrap_or_else(unreadable);
    for path in paths {
        let folded = fold(path.as_str());
        if let Some(EditRule { name, .. }) = rules.iter().find(|rule| rule.may_forbid(&folded)) {
            let message = format!("the policy's rule {name} may forbid editing {path}, and only the daemon can tell");
            let refusal = Code::NoDaemon.error(message, "Try again when the daemon answers.");
            return Err(refusal.with(|details| details.rules = vec![name.clone()]));
        }
    }
    Ok(())
}
