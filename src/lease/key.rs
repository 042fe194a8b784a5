use std::fmt;
use std::sync::{Arc, LazyLock};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::grant::{Error, Result};

pub(super) const SLOTS: u16 = 16384;
const LONGEST_NAME: usize = 512;
const LONGEST_ITEM: usize = 256;
const RESERVED: [&str; 2] = ["holdfast:", "redisson_lock"];
/// Braces would move a key to another slot, and `#` would spell a permit.
const ESCAPED_IN_ITEMS: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'#').add(b'%');

/// The Redis key of one lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    name: Arc<str>,
    counted: bool,
}

impl Key {
    /// A key that a user chose.
    pub fn new(name: &str) -> Result<Self> {
        let refuse = |why: &str| Err(Error::Invalid(format!("the lock name {name:?} {why}")));
        if name.is_empty() || name.len() > LONGEST_NAME {
            return Err(Error::Invalid(format!("a lock name is 1 to {LONGEST_NAME} bytes, not {}", name.len())));
        }
        if let Some(prefix) = RESERVED.iter().find(|prefix| name.starts_with(**prefix)) {
            return refuse(&format!("begins with {prefix:?}, which is reserved; choose another"));
        }
        if name.contains(['{', '}']) && hash_tag(name).is_none() {
            return refuse("has braces that are not a hash tag; remove them, or write a tag such as {billing}");
        }
        Ok(Self { name: name.into(), counted: false })
    }

    /// The key of a resource that shares none. No part contains a colon, a slash or a brace.
    pub fn private(cluster: &str, namespace: &str, name: &str) -> Self {
        Self { name: format!("holdfast:lock:{cluster}:{namespace}:{name}").into(), counted: false }
    }

    /// Also keeps the lasting token counter that Redisson's fenced lock uses.
    pub fn with_shared_counter(self) -> Self {
        Self { counted: true, ..self }
    }

    /// One of the fine-grained locks under this one. An item has no shared counter, which would last for ever.
    pub fn item(&self, item: &str) -> Result<Self> {
        if item.is_empty() || item.len() > LONGEST_ITEM {
            return Err(Error::Invalid(format!("an item is 1 to {LONGEST_ITEM} bytes, not {}", item.len())));
        }
        // Cut at the bytes to escape, so that other scripts than Latin stay as they are.
        let mut name = format!("{}/", self.name);
        for piece in item.split_inclusive(|_| true) {
            if piece.is_ascii() { name.extend(utf8_percent_encode(piece, ESCAPED_IN_ITEMS)) } else { name += piece }
        }
        Ok(Self { name: name.into(), counted: false })
    }

    /// One of a lock's permits. The first is the lock itself.
    pub fn permit(&self, index: u32) -> Self {
        if index == 0 { self.clone() } else { Self { name: format!("{}#{index}", self.name).into(), counted: false } }
    }

    /// The key as Redis has it.
    pub fn as_str(&self) -> &str {
        &self.name
    }

    pub(super) fn slot(&self) -> u16 {
        slot_of(hash_tag(&self.name).unwrap_or(&self.name))
    }

    /// The parts of the key as Redisson puts it after a prefix, to stay in the lock's slot.
    pub(super) fn tagged<'a>(&'a self, prefix: &'a str) -> [&'a str; 4] {
        if self.name.contains('{') { [prefix, "", &self.name, ""] } else { [prefix, "{", &self.name, "}"] }
    }

    /// The parts of one of Holdfast's own keys in the lock's slot. The sign keeps those of `a` and `{a}` apart.
    pub(super) fn helper<'a>(&'a self, kind: &'a str) -> [&'a str; 5] {
        let (open, close) = if self.name.contains('{') { ("=", "") } else { (":{", "}") };
        ["holdfast:", kind, open, &self.name, close]
    }

    pub(super) fn is_counted(&self) -> bool {
        self.counted
    }

    /// A key in the given slot that nobody locks.
    pub(super) fn probe(slot: u16) -> Self {
        Self { name: format!("holdfast:probe:{{{}}}", tag_for(slot)).into(), counted: false }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn hash_tag(name: &str) -> Option<&str> {
    let (tag, _) = name.split_once('{')?.1.split_once('}')?;
    (!tag.is_empty()).then_some(tag)
}

fn slot_of(tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS
}

/// The least number that, as a hash tag, lands in `slot`.
pub(super) fn tag_for(slot: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        const ENOUGH: u32 = 110_000;
        let mut tags = vec![0; SLOTS.into()];
        for tag in (0..ENOUGH).rev() {
            tags[usize::from(slot_of(&tag.to_string()))] = tag;
        }
        tags
    });
    TAGS[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| Key::probe(slot).slot() == slot));
    }

    #[test]
    fn names_that_would_leave_their_slot_or_spell_a_helper_are_refused() {
        for name in ["", "a{b", "a}b", "a{}b", "holdfast:marker", "redisson_lock_token:{a}", &"a".repeat(513)] {
            assert!(Key::new(name).is_err(), "{name:?}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_names_keep_their_helpers_in_their_slot(
            name in crate::mangled(&["stock/{eu}:é", "holdfast:lock", "a#1"]), item in crate::mangled(&["sku-42", "{%7B}#é"]),
        ) {
            for key in Key::new(&name).into_iter().flat_map(|key| key.item(&item).into_iter().chain([key])) {
                assert!(key.as_str().starts_with(&name) && !key.as_str().starts_with("holdfast:"));
                assert_eq!(hash_tag(&key.helper("queue").concat()).map(slot_of), Some(key.slot()));
            }
        }

        #[test]
        fn helpers_share_the_slot_of_their_lock(name in "[a{}:é ]{1,8}", item in "[a{}#%/é]{1,6}") {
            for key in Key::new(&name).into_iter().flat_map(|key| [key.item(&item).unwrap(), key.permit(2), key]) {
                assert_eq!(hash_tag(&key.helper("queue").concat()).map(slot_of), Some(key.slot()));
                assert_eq!(hash_tag(&key.tagged("").concat()).map(slot_of), Some(key.slot()));
            }
        }

        #[test]
        fn different_items_and_permits_get_different_keys(a in "[1{#%237B]{1,4}", b in "[1{#%237B]{1,4}", m in 0..3u32, n in 0..3u32) {
            let key = Key::private("c", "ns", "stock");
            assert_eq!(key.item(&a).unwrap().permit(m) == key.item(&b).unwrap().permit(n), (a, m) == (b, n));
        }
    }
}
