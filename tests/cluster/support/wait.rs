//! Waiting for conditions.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

/// Generous, since the machine may be loaded. Tests of speed read the workers' logs instead.
const PATIENCE: Duration = Duration::from_secs(150);
const POLL: Duration = Duration::from_millis(250);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Unix seconds, on the clock that the nodes of a test cluster share.
pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// What `until` waits for: `true`, `Some` or `Ok`.
pub trait Awaited {
    type Value;
    fn arrived(self) -> Result<Self::Value, String>;
}

impl Awaited for bool {
    type Value = ();
    fn arrived(self) -> Result<(), String> {
        self.then_some(()).arrived()
    }
}

impl<T> Awaited for Option<T> {
    type Value = T;
    fn arrived(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: std::fmt::Display> Awaited for Result<T, E> {
    type Value = T;
    fn arrived(self) -> Result<T, String> {
        self.map_err(|error| format!("; last: {error}"))
    }
}

#[track_caller]
pub fn until<A: Awaited>(what: &str, mut look: impl FnMut() -> A) -> A::Value {
    let end = Instant::now() + PATIENCE;
    loop {
        match look().arrived() {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < end, "gave up waiting until {what}{last}"),
        }
        sleep(POLL);
    }
}

/// Runs the assertions in `check` again and again for `period`.
pub fn throughout(period: Duration, mut check: impl FnMut()) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        check();
        sleep(2 * POLL);
    }
    check();
}
