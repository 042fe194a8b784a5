use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;

use super::{Error, Result};

/// Reads a duration such as `500ms`, `30s` or `1m30s`. Only `0` may go without a unit.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    text.parse::<SignedDuration>()
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok())
        .ok_or_else(|| Error::Invalid(format!("{text:?} is not a duration; write it like 500ms, 30s, 1m30s or 24h")))
}

/// Writes a duration so that people and [`parse_duration`] can read it.
pub fn show_duration(span: Duration) -> String {
    let whole_millis = SignedDuration::from_millis(millis(span) as i64);
    format!("{whole_millis:#}").replace(' ', "")
}

/// Whole milliseconds, capped at a century so that they stay exact in Lua and JSON.
pub fn millis(span: Duration) -> u64 {
    const CENTURY: u128 = 100 * 365 * 24 * 3_600_000;
    span.as_millis().min(CENTURY) as u64
}

/// How long a grant lasts without a renewal: from 1 s to 1 h.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease(Duration);

impl Lease {
    /// The shortest lease.
    pub const SHORTEST: Duration = Duration::from_secs(1);
    /// The longest lease.
    pub const LONGEST: Duration = Duration::from_secs(3600);

    /// Checks the range.
    pub fn new(span: Duration) -> Result<Self> {
        if (Self::SHORTEST..=Self::LONGEST).contains(&span) {
            Ok(Self(span))
        } else {
            Err(Error::Invalid(format!("a lease must be from 1s to 1h, not {}", show_duration(span))))
        }
    }

    /// Its length.
    pub fn get(self) -> Duration {
        self.0
    }
}

impl Default for Lease {
    fn default() -> Self {
        Self(Duration::from_secs(30))
    }
}

impl FromStr for Lease {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        Self::new(parse_duration(text)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, ms) in [("1m30s", 90_000), ("1.5s", 1500), ("1h0m0s", 3_600_000), (" 500ms\r\n", 500), ("0", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text:?}");
        }
        for text in ["30", "-1s", "", "soon"] {
            assert!(parse_duration(text).unwrap_err().to_string().contains("write it like"), "{text:?}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_text_is_refused_or_can_be_shown(text in crate::mangled(&["1m30s", "1.5h", "500ms", "PT2H", "1s ago", "0"])) {
            if let Ok(span) = parse_duration(&text) {
                assert_eq!(parse_duration(&show_duration(span)).map(millis), Ok(millis(span)));
            }
            assert!(text.parse::<Lease>().iter().all(|lease| (1..=3600).contains(&lease.get().as_secs())));
        }

        #[test]
        fn a_shown_duration_reads_back(ms in 0..1u64 << 40) {
            let span = Duration::from_millis(ms);
            assert_eq!(parse_duration(&show_duration(span)), Ok(span));
        }
    }
}
