//! What an item has that comes from a larger plan or from another tracker.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Label, Text};

/// The most ancestors of one item.
pub const MAX_DEPTH: usize = 32;
pub const MAX_FIELDS: usize = 64;
/// Of all their names and values together.
pub const MAX_FIELD_BYTES: usize = 32 * 1024;

/// What another tracker had for an item and the board has no use for, under the tracker's names.
pub type Fields = BTreeMap<Label, Text>;

/// How far a parent's children are. Cancelled ones don't count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChildProgress {
    pub done: u32,
    pub total: u32,
    /// An import has more children to add. If it was cut short, run it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

/// A title and a body that no agent gets until a person has approved them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unapproved {
    /// Who wrote them.
    pub by: Label,
    /// An approval that names this is for no other text.
    pub text: Digest,
}
