//! Which signing two nodes use, and which types Ruflo's own default policy lets in.

use std::collections::BTreeSet;

use harness_proto::refusal::Reason;
use harness_proto::wire::ruflo::{MessageType, Signing, Trust};
use harness_proto::{Result, Span, exact_words};

pub const JCS_PROTOCOL: &str = "ruflo-signature-jcs-v1";
/// How old a frame or an action may be, and how far ahead of our clock.
pub const MAX_AGE: Span = Span::seconds(300);
pub const MAX_AHEAD: Span = Span::seconds(30);

exact_words! {
    Mode, "signature mode" {
        Legacy = "legacy",
        PreferJcs = "prefer-jcs",
        RequireJcs = "require-jcs",
    }
}

exact_words! {
    /// What a node lets any peer do.
    Claim, "claim" {
        Discover = "federation:discover",
        Connect = "federation:connect",
        Read = "federation:read",
        Write = "federation:write",
        Memory = "federation:memory",
        Admin = "federation:admin",
        Spawn = "federation:spawn",
    }
}

impl Mode {
    /// How to sign a message for a peer. Only its verified manifest can say that it lists JCS.
    pub fn negotiate(self, peer_lists_jcs: bool, kind: MessageType) -> Result<Signing> {
        let hint = "Join it with a manifest that lists ruflo-signature-jcs-v1, and check signature_mode on both nodes.";
        match (self, peer_lists_jcs) {
            (Self::PreferJcs | Self::RequireJcs, true) => Ok(Signing::Jcs),
            (Self::RequireJcs, false) => {
                Err(Reason::ProtocolUnsupported.error("this node requires JCS, and the peer doesn't list it", hint))
            }
            _ if legacy_carries(kind) => Ok(Signing::Legacy),
            _ => {
                let message = format!("only legacy signing is agreed with that peer, and it can't carry a {kind}");
                Err(Reason::ProtocolUnsupportedForMessage.error(message, hint))
            }
        }
    }
}

pub(crate) fn legacy_carries(kind: MessageType) -> bool {
    matches!(kind, MessageType::Heartbeat | MessageType::StatusBroadcast)
}

pub fn permits(kind: MessageType, trust: Trust, claims: &BTreeSet<Claim>) -> Result<()> {
    use MessageType::*;
    let deny = |message: String, hint: String| Err(Reason::AuthorizationDenied.error(message, hint));
    let (least, needed): (_, &[Claim]) = match kind {
        Heartbeat => (Trust::Verified, &[Claim::Connect]),
        StatusBroadcast => (Trust::Verified, &[Claim::Read]),
        TaskAssignment => (Trust::Attested, &[Claim::Write]),
        MemoryQuery | MemoryResponse => (Trust::Attested, &[Claim::Read, Claim::Memory]),
        TrustChange | TopologyChange => (Trust::Attested, &[Claim::Admin]),
        ContextShare => (Trust::Trusted, &[Claim::Write]),
        AgentSpawn => (Trust::Privileged, &[Claim::Spawn]),
        Challenge | ChallengeResponse | HandshakeInit | HandshakeAccept | HandshakeReject | SessionTerminate
        | ClaimEvent | AgentHandoff => {
            return deny(format!("no peer may send a {kind}"), "Send it as another type.".into());
        }
    };
    if let Some(claim) = needed.iter().find(|claim| !claims.contains(claim)) {
        return deny(format!("a {kind} needs the claim {claim}"), "Add it to `claims` under [ruflo].".into());
    }
    if trust < least {
        return deny(format!("a {kind} needs a peer that is {least}"), format!("Join it again with --trust {least}."));
    }
    Ok(())
}
