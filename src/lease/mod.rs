//! Leases in Redis. Nothing here knows Kubernetes.
//!
//! [`Request`] and [`Outcome`] are the protocol, free of I/O. [`Store`] carries it to a standalone server, a Sentinel
//! primary or a Cluster, and [`Waiter`] adds the queue's timing.

mod address;
mod batch;
mod bells;
mod cluster;
mod config;
mod direct;
mod flight;
mod key;
mod link;
mod markers;
mod protocol;
mod router;
mod scripts;
mod sentinel;
mod store;
mod waiter;

pub use address::RedisUrl;
pub use bells::Listener;
pub use config::{Password, RedisConfig};
pub use direct::Direct;
pub use key::Key;
pub use markers::{Belief, Markers};
#[cfg(feature = "operator")]
pub(crate) use protocol::less_drift;
pub use protocol::{Ask, Confirmed, Occupant, Outcome, Place, Record, RecoveryWait, Reply, Request, Terms};
pub use scripts::{Call, Context, SCRIPT};
pub use store::{Store, Tenancy};
pub use waiter::{Pace, Waiter};
