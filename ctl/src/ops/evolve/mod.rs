//! Searches for better agent files, alone or with other nodes, and applies the result.

#[cfg(feature = "evolve")]
mod board;
#[cfg(feature = "evolve")]
pub mod promote;
#[cfg(feature = "evolve")]
pub mod search;
#[cfg(feature = "evolve")]
pub mod worker;

/// The defaults of the flags and of the MCP tools. A build without the evolver still shows them in its help.
pub mod defaults {
    pub const GENERATIONS: usize = 3;
    pub const CHILDREN: usize = 4;
    pub const SELECTION: &str = "score";
    pub const MUTATOR: &str = "deterministic";
    pub const TIE: &str = "insertion";
    pub const MINIBATCH: usize = 3;
    pub const MAX_CANDIDATES: usize = 15;
    pub const MAX_STALLS: usize = 10;
    pub const SANDBOX: &str = "real";
    pub const CONCURRENCY: u8 = 4;
    pub const TIMEOUT_MS: u64 = 120_000;
    pub const HOST_TIMEOUT_MS: u64 = 600_000;
    pub const MEMORY_MB: u32 = 2048;
    pub const PROCESSES: u32 = 512;

    pub fn timeout_ms(has_host: bool) -> u64 {
        if has_host { HOST_TIMEOUT_MS } else { TIMEOUT_MS }
    }
}
