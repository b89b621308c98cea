//! Judgements of a whole repository. Each value cites the files that it rests on.

mod archetype;
mod genome;
mod oia;
mod score;
mod survey;
mod threat;

pub use genome::Genome;
pub use oia::Manifest;
pub use score::Score;
pub use survey::{Evidence, Survey};
pub use threat::ThreatModel;
