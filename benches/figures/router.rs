//! The router's figures.

pub fn measure() {}
