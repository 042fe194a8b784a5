//! Moving a lock, keeping it still, and looking at it.

mod handover;
mod hold;
mod permits;
mod rollouts;
mod status;
