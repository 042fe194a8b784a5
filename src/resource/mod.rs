//! The `DistributedLock` resource, and the labels and annotations that go with it.

mod crd;
mod names;
mod reason;
mod selector;
mod spec;
mod status;

pub use crd::crd;
pub use names::*;
pub use reason::{Reason, Verdict};
pub use selector::{Labels, Selector};
pub use spec::{DistributedLock, Eligibility, MOST_PERMITS, Mode, SHORTEST_ELECT_LEASE, Spec};
pub use status::{Condition, HELD, Holding, READY, Status};
