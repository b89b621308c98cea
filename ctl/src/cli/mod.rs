//! One module for each group of commands: its flags, its calls and its report.

pub mod audit;
pub mod backup;
pub mod brain;
pub mod degraded;
pub mod describe;
pub mod doctor;
pub mod envelope;
pub mod evolve;
pub mod gate;
pub mod guard;
pub mod leases;
pub mod mail;
pub mod node;
pub mod peers;
pub mod receipts;
pub mod route;
pub mod ruflo;
pub mod run;
pub mod setup;
pub mod source;
pub mod spaces;
pub mod trust;
pub mod ui;
pub mod watch;
pub mod work;
pub mod worker;

mod args;
mod input;

use harness_proto::board::lease::Verdict;
use harness_proto::{Error, Result};

pub(crate) use self::args::examples;
pub use self::args::{Cli, Command, Globals};
use self::input::{read_document, read_input, text_or_stdin};
use crate::ops::session::Session;

/// Returns the exit status.
pub async fn dispatch(session: &Session, command: Command) -> Result<u8> {
    let done = match command {
        Command::Run(run) => return run.execute(session).await,
        Command::Doctor => return doctor::execute(session).await,
        Command::Route(route) => return route.execute(session).await,
        Command::Audit(audit) => return audit.execute(session).await,
        Command::Evolve(evolve) => return evolve.execute(session).await,
        Command::Setup(setup) => setup.execute(session),
        Command::Guard(guard) => guard.execute(session).await,
        Command::Up(flags) => node::up(session, flags).await,
        Command::Down => node::down(session).await,
        Command::Status => node::status(session).await,
        Command::Ui(ui) => ui.execute(session).await,
        Command::Invite(invite) => invite.execute(session).await,
        Command::Join(join) => join.execute(session).await,
        Command::Peer(peer) => peer.execute(session).await,
        Command::Space(space) => space.execute(session).await,
        Command::Work(work) => work.execute(session).await,
        Command::Claim(claim) => claim.execute(session).await,
        Command::Lock(lock) => lock.execute(session).await,
        Command::Extend(extend) => extend.execute(session).await,
        Command::Leases(list) => list.execute(session).await,
        Command::Check(check) => check.execute(session).await,
        Command::Renew(renew) => renew.execute(session).await,
        Command::Release(finish) => finish.execute(session, Verdict::Release).await,
        Command::Done(finish) => finish.execute(session, Verdict::Done).await,
        Command::Fail(finish) => finish.execute(session, Verdict::Fail).await,
        Command::Handoff(handoff) => handoff.execute(session).await,
        Command::Accept(accept) => accept.execute(session).await,
        Command::Steal(steal) => steal.execute(session).await,
        Command::Worker(worker) => worker.execute(session).await,
        Command::Watch(watch) => watch.execute(session).await,
        Command::Send(send) => send.execute(session).await,
        Command::Inbox(inbox) => inbox.execute(session).await,
        Command::Ack(ack) => ack.execute(session).await,
        Command::Outbox(outbox) => outbox.execute(session).await,
        Command::Agents => mail::agents(session).await,
        Command::Source(source) => source.execute(session).await,
        Command::Gate(gate) => gate.execute(session).await,
        Command::Grant(grant) => grant.execute(session).await,
        Command::Receipts(receipts) => receipts.execute(session).await,
        Command::Ruflo(ruflo) => ruflo.execute(session).await,
        Command::Envelope(envelope) => envelope.execute(session.output),
        Command::Brain(brain) => brain.execute(session).await,
        Command::Token(token) => token.execute(session).await,
        Command::Policy(policy) => policy.execute(session).await,
        Command::Key(key) => key.execute(session).await,
        Command::Backup(backup) => backup.execute(session).await,
        Command::Restore(restore) => restore.execute(session).await,
        Command::Watchdog | Command::Hook | Command::Mcp(_) | Command::Describe(_) => {
            Err(Error::internal("that starts before any session"))
        }
    };
    done.map(|()| 0)
}
