use std::fmt;
use std::str::FromStr;

use super::{Error, Result, Token};

/// The grant annotation, and so the mounted file: `<pod name> <fencing token> <expiry, Unix seconds>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GrantNote {
    /// The pod that it was written for.
    pub pod: String,
    /// The grant's fencing token.
    pub token: Token,
    /// The grant is over once the clock of the pod's node shows this second.
    pub expiry: i64,
}

impl fmt::Display for GrantNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.pod, self.token, self.expiry)
    }
}

impl FromStr for GrantNote {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let read = || match text.split_whitespace().collect::<Vec<_>>()[..] {
            [pod, token, expiry] => {
                let expiry = jiff::Timestamp::from_second(expiry.parse().ok()?).ok()?.as_second();
                Some(Self { pod: pod.into(), token: Token(token.parse().ok()?), expiry })
            }
            _ => None,
        };
        read().ok_or_else(|| Error::Invalid("a grant reads '<pod name> <fencing token> <expiry, Unix seconds>'".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_text_is_refused_or_reads_back(text in crate::mangled(&["pod-1 1799087186657277 1799087216\r\n", "a 0 -1"])) {
            if let Ok(note) = text.parse::<GrantNote>() {
                assert_eq!(note.to_string().parse(), Ok(note));
            }
        }

        #[test]
        fn a_note_reads_back_with_any_line_end(pod in "[a-z0-9.-]{1,63}", token: u64, expiry in 0..1i64 << 34, end in "(\r?\n)?") {
            let note = GrantNote { pod, token: Token(token), expiry };
            assert_eq!(format!("{note}{end}").parse(), Ok(note));
        }
    }

    #[test]
    fn anything_but_three_fields_is_no_grant() {
        for text in ["", "a 1", "a 1 2 3", "a x 2", "a 1 9999999999999999999", "a 1 9223372036854775807"] {
            assert!(text.parse::<GrantNote>().is_err(), "{text:?}");
        }
    }
}
