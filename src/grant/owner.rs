use std::str::FromStr;
use std::sync::Arc;

use super::{Error, Result};

/// One acquisition of a lock. Only its own retries and re-entries use it again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner(Arc<str>);

impl Owner {
    /// A new acquisition.
    pub fn random() -> Self {
        Self((&*uuid::Uuid::new_v4().simple().encode_lower(&mut uuid::Uuid::encode_buffer())).into())
    }

    /// A new acquisition in the same group as this one.
    pub(crate) fn sibling(&self) -> Self {
        Self([self.group(), &Self::random().0[self.group().len()..]].concat().into())
    }

    /// Its first four characters. The waiters of a group share a channel, and so a subscription.
    pub(crate) fn group(&self) -> &str {
        self.0.get(..4).unwrap_or(&self.0)
    }

    /// Ties an id to the UID of a pod, so that no other pod can name it.
    pub fn joined(id: &str, uid: &str) -> Self {
        Self(format!("{id}@{uid}").into())
    }

    /// An owner as Redis recorded it.
    pub(crate) fn recorded(text: &str) -> Self {
        Self(text.into())
    }

    /// The two parts given to [`Owner::joined`].
    pub fn parts(&self) -> Option<(&str, &str)> {
        self.0.split_once('@')
    }

    /// The owner as it is sent and stored.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Owner {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if plain && (8..=64).contains(&text.len()) {
            Ok(Self(text.into()))
        } else {
            Err(Error::Invalid("an owner is 8 to 64 letters, digits, '-' or '_'; use a new UUID".into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_text_spells_no_other_pods_owner(text in crate::mangled(&["5cf23d39-0a1b_c", "an-owner@uid -"])) {
            if let Ok(owner) = text.parse::<Owner>() {
                assert_eq!(Owner::joined(owner.as_str(), "uid").parts(), Some((&*text, "uid")));
                assert!(!text.contains(char::is_whitespace));
            }
        }
    }
}
