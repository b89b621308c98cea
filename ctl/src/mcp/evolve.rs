//! The evolver's tools.

use super::tools::Tool;

pub static TOOLS: &[Tool] = &[];
