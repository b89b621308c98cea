//! The board's words that an error can quote, which is why they are below it.

keywords! {
    MemberState, "member state" {
        Member = "member",
        /// Waiting to be taken out of the voters.
        Leaving = "leaving",
        /// Kept so that its receipts still have a signer.
        Left = "left",
        /// It has asked to join by address, and has no rights.
        Pending = "pending",
        /// It keeps its name and its role, and has no rights until it is resumed.
        Suspended = "suspended",
        /// Its id is never let in again.
        Evicted = "evicted",
    }
}

keywords! {
    EventKind, "event kind" {
        Added = "added",
        Edited = "edited",
        Noted = "noted",
        /// The last thing that an item waited for is done.
        Unblocked = "unblocked",
        Parked = "parked",
        Cancelled = "cancelled",
        Reopened = "reopened",
        Claimed = "claimed",
        Locked = "locked",
        Extended = "extended",
        Offered = "offered",
        Released = "released",
        Done = "done",
        /// An attempt's work is saved, and on its way to the target branch.
        HandedIn = "handed-in",
        /// Work has entered the queue, having waited for a person, a file or another item.
        Queued = "queued",
        InReview = "in-review",
        Approved = "approved",
        Rejected = "rejected",
        /// The queue sent work back for a conflict or a failed check.
        Returned = "returned",
        Landed = "landed",
        /// Something stands in the queue's way, or no longer does.
        QueueTrouble = "queue-trouble",
        QueueCleared = "queue-cleared",
        /// An attempt ended with a question for a person.
        Asked = "asked",
        Answered = "answered",
        /// Workers start no attempts until `unpaused`.
        Paused = "paused",
        Unpaused = "unpaused",
        WorkerStopped = "worker-stopped",
        Failed = "failed",
        Expired = "expired",
        /// The process that a lease was tied to ended.
        Abandoned = "abandoned",
        /// A waiter never confirmed its grant.
        Lapsed = "lapsed",
        HandedOff = "handed-off",
        Stolen = "stolen",
        /// The space was recovered while the lease was live.
        Voided = "voided",
        Joined = "joined",
        Left = "left",
        Applied = "applied",
        Suspended = "suspended",
        Resumed = "resumed",
        Evicted = "evicted",
        Rotated = "rotated",
        Recovered = "recovered",
        Granted = "granted",
        Revoked = "revoked",
    }
}

impl EventKind {
    /// The word that leads to the agent who acted. A handoff is the act of whoever accepts it.
    pub fn preposition(self) -> &'static str {
        if self == Self::HandedOff { "to" } else { "by" }
    }
}
