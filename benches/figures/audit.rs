//! The auditor's figures.

pub fn measure() {}
