//! The lock API, the same for every source of grants.

mod guard;
mod locks;
mod options;
mod watchdog;

pub use guard::Guard;
pub use locks::{Acquisition, Locks};
pub use options::Options;
pub use watchdog::{Cadence, Watchdog};
