//! The evolver.
