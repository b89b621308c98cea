//! Picks the cheapest model that does the job, and promotes a router only on observed results.
