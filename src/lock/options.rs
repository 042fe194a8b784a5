use std::sync::Arc;
use std::time::Duration;

use super::Cadence;
use crate::grant::{Denial, Error};

type Reporter = Arc<dyn Fn(Result<&Denial, &Error>) + Send + Sync>;

/// How to take a lock. By default: wait without limit, and hold it until it is released.
#[derive(Clone, Default)]
pub struct Options {
    pub(super) wait: Option<Duration>,
    pub(super) max_hold: Option<Duration>,
    pub(super) once: Option<String>,
    pub(super) cadence: Cadence,
    pub(super) reporter: Option<Reporter>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives up after this long. Zero tries once.
    pub fn wait(self, limit: Duration) -> Self {
        Self { wait: Some(limit), ..self }
    }

    /// A fixed lease time: the grant ends this long after it began, released or not.
    pub fn max_hold(self, limit: Duration) -> Self {
        Self { max_hold: Some(limit), ..self }
    }

    /// Denies the lock if a holder with this ID has ended with [`Guard::finish`](crate::Guard::finish).
    pub fn once(self, id: impl Into<String>) -> Self {
        Self { once: Some(id.into()), ..self }
    }

    /// Renews this often, where that is more often than the default of every third of the lease.
    pub fn renew_every(self, interval: Duration) -> Self {
        Self { cadence: Cadence { renew_every: Some(interval), ..self.cadence }, ..self }
    }

    /// Renews early enough that, while all is well, at least this much of the grant remains: the time that your
    /// work needs to stop.
    pub fn margin(self, margin: Duration) -> Self {
        Self { cadence: Cadence { margin, ..self.cadence }, ..self }
    }

    /// Calls `reporter` after each try with the reason that the wait goes on.
    pub fn on_wait(self, reporter: impl Fn(Result<&Denial, &Error>) + Send + Sync + 'static) -> Self {
        Self { reporter: Some(Arc::new(reporter)), ..self }
    }
}
