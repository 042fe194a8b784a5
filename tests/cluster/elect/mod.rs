//! Elect mode, and locks held by name.
//!
//! A lease of an hour shows that a lock moved on proof of death, without a bound on time. One of 20 s leaves a
//! loaded machine room to renew on a heartbeat of 10 s.

mod admission;
mod clocks;
mod conditions;
mod faults;
mod keys;
mod local;
mod long;
mod restore;
mod steady;
mod succession;
mod validation;
