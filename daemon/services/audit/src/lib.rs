//! Finds what is risky in an agent's set-up, without running any of it.
