//! Turns the items of an import into commands that the board accepts.
//!
//! An [`Outline`] collects their links. Its [`Order`] says which item goes when, and which links must be dropped.
//! [`Steps`] packs the items into commands. Whatever grows with the number of items is kept in [`spill`].

pub mod spill;

mod graph;
mod order;
mod outline;
mod steps;

pub use order::Order;
pub use outline::Outline;
pub use steps::Steps;
