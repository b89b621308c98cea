//! The seccomp filter that closes what a network namespace leaves open.
//!
//! A Unix socket in a readable folder can be dialled from any namespace, even on a read-only mount, and a vsock
//! belongs to none. So only the families that the namespace does contain can be opened at all.

use std::collections::BTreeMap;

use nix::libc;
use seccompiler::SeccompCmpOp::{MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

/// x86-64 also takes each call under this second number.
const X32: i64 = 0x4000_0000;
const SOCKET_TYPE: u64 = 0xf;

/// The compiled filter, in the form that bubblewrap's `--seccomp` reads.
pub fn filter() -> Result<Vec<u8>, BackendError> {
    let argument = |index, test, value: i32| SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64);
    let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| argument(0, Ne, family));
    let other_family = SeccompRule::new(families.into_iter().collect::<Result<_, _>>()?)?;
    // A pair of streams is only a pipe, but one end of a pair of these can send to any address.
    let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW]
        .map(|kind| SeccompRule::new(vec![argument(1, MaskedEq(SOCKET_TYPE), kind)?]));
    let mut refused = BTreeMap::from([
        (libc::SYS_socket, vec![other_family]),
        (libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_, _>>()?),
        // io_uring can open sockets without calling `socket`.
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    if cfg!(target_arch = "x86_64") {
        refused.extend(refused.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    }
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    let machine = std::env::consts::ARCH.try_into()?;
    let program: BpfProgram = SeccompFilter::new(refused, SeccompAction::Allow, refusal, machine)?.try_into()?;
    Ok(program
        .iter()
        .flat_map(|step| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat())
        .collect())
}
