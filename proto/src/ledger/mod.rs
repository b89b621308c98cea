//! Receipts, and the checkpoints and bundles that prove them.

pub mod bundle;
pub mod checkpoint;
pub mod evidence;
pub mod receipt;
pub mod retirement;
pub mod summary;

mod kind;

pub use kind::ReceiptKind;
