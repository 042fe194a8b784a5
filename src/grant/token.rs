use std::fmt;

use serde::{Deserialize, Serialize};

/// A fencing token: greater for each new grant of a lock. It is below 2^53, so JSON and Lua keep every digit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(pub u64);

impl Token {
    /// When the grant began, by Redis's clock: a token is at least that time in microseconds.
    pub fn issued_at(self) -> jiff::Timestamp {
        i64::try_from(self.0).ok().and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok()).unwrap_or_default()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
