//! The words of Ruflo's federation that appear in our API. `harness-ruflo` has the formats.

use schemars::JsonSchema;

exact_words! {
    #[derive(JsonSchema)]
    MessageType, "message type" {
        TaskAssignment = "task-assignment",
        MemoryQuery = "memory-query",
        MemoryResponse = "memory-response",
        ContextShare = "context-share",
        StatusBroadcast = "status-broadcast",
        TrustChange = "trust-change",
        TopologyChange = "topology-change",
        AgentSpawn = "agent-spawn",
        Heartbeat = "heartbeat",
        Challenge = "challenge",
        ChallengeResponse = "challenge-response",
        HandshakeInit = "handshake-init",
        HandshakeAccept = "handshake-accept",
        HandshakeReject = "handshake-reject",
        SessionTerminate = "session-terminate",
        ClaimEvent = "claim-event",
        AgentHandoff = "agent-handoff",
    }
}

exact_words! {
    /// How a frame is signed.
    #[derive(JsonSchema)]
    Signing, "signature version" {
        Jcs = "jcs-v1",
        /// Covers the id and the type, and little else.
        Legacy = "legacy-v1",
    }
}

keywords! {
    /// Ruflo's levels 0 to 4. Each includes those before it.
    Trust, "trust level" {
        Untrusted = "untrusted",
        Verified = "verified",
        Attested = "attested",
        Trusted = "trusted",
        Privileged = "privileged",
    }
}

keywords! {
    PeerState, "peer state" {
        Active = "active",
        Suspended = "suspended",
        Evicted = "evicted",
    }
}
