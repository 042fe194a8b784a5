use std::fmt;

use crate::Token;

/// Followed by the lock's name, the annotation that holds an elected pod's grant.
pub const GRANT_PREFIX: &str = "grant.holdfast.dev/";
/// Followed by the lock's name, the label of a holder.
pub const HELD_PREFIX: &str = "held.holdfast.dev/";
/// On a pod: its rank among the candidates, from -100 to 100.
pub const PRIORITY: &str = "holdfast.dev/priority";
/// On a lock: a [`HandoverWish`].
pub const HANDOVER: &str = "holdfast.dev/handover";
/// On a lock with `spec.holder`: a time by the holder's clock. The lock is then renewed only when this changes.
pub const HEARTBEAT: &str = "holdfast.dev/heartbeat";
/// In place of the time: the holder has finished.
pub const FINISHED: &str = "finished";
/// Makes a ReplicaSet remove other pods first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// A cost that no person would choose, so that Holdfast knows its own.
pub const HOLDER_COST: &str = "1000000007";
/// The ConfigMap that tells pods where the Request API is.
pub const ENDPOINT: &str = "holdfast-endpoint";

/// `<token> [<pod name> <pod UID>]`: stop renewing that grant, and give the next to that pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HandoverWish {
    pub from: Token,
    pub to: Option<(String, String)>,
}

impl HandoverWish {
    pub fn parse(text: &str) -> Option<Self> {
        let (from, to) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [from] => (from, None),
            [from, name, uid] => (from, Some((name.into(), uid.into()))),
            _ => return None,
        };
        Some(Self { from: Token(from.parse().ok()?), to })
    }
}

impl fmt::Display for HandoverWish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.to {
            Some((name, uid)) => write!(f, "{} {name} {uid}", self.from),
            None => self.from.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_is_no_wish_or_one_that_reads_back(text in "[0-9 a\r\n+é-]{0,24}|\\PC*") {
            if let Some(wish) = HandoverWish::parse(&text) {
                assert_eq!(HandoverWish::parse(&wish.to_string()), Some(wish));
            }
        }
    }
}
