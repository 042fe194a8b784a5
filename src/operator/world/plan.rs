//! Which Redis key a resource stands for, and on what terms.

use std::str::FromStr;
use std::time::Duration;

use super::{LedgerCopy, Lock, Namespace};
use crate::grant::{Error, Lease, Moment, millis, show_duration};
use crate::lease::{Key, RecoveryWait, Terms};
use crate::resource::{Mode, Reason, SHORTEST_ELECT_LEASE, Verdict};

/// What the administrator has decided.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub cluster: String,
    pub allowed_keys: Vec<AllowedKey>,
    /// The wait after a loss of data that all users of a shared key agree on.
    pub recovery_wait: Duration,
}

/// `NAMESPACE=PREFIX`, where the namespace may be `*`.
#[derive(Clone, Debug)]
pub struct AllowedKey {
    namespace: String,
    prefix: String,
}

impl FromStr for AllowedKey {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().split_once('=') {
            Some((namespace, prefix)) if !namespace.is_empty() && prefix.ends_with(['/', ':']) => {
                Key::new(prefix)?;
                Ok(Self { namespace: namespace.into(), prefix: prefix.into() })
            }
            _ => Err(Error::Invalid(
                "write NAMESPACE=PREFIX with a prefix that ends in / or :, as in shop=shared/".into(),
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub key: Key,
    pub terms: Terms,
}

impl Rules {
    fn shared_key(&self, namespace: &str, key: &str) -> Result<Key, Verdict> {
        let allowed = self.allowed_keys.iter().filter(|it| it.namespace == namespace || it.namespace == "*");
        let prefixes: Vec<&str> = allowed.map(|it| it.prefix.as_str()).collect();
        if !prefixes.iter().any(|prefix| key.starts_with(prefix)) {
            let listed = if prefixes.is_empty() { "none".into() } else { prefixes.join(", ") };
            return Err(Reason::KeyNotAllowed.because(format!(
                "The key {key:?} begins with no prefix that is allowed in this namespace ({listed}). Create the lock \
                 without spec.key, or ask the administrator to add a prefix to the chart's allowedKeys."
            )));
        }
        let refuse = |error| Reason::KeyNotAllowed.because(format!("Create the lock with another spec.key: {error}."));
        Key::new(key).map(Key::with_shared_counter).map_err(refuse)
    }

    pub(super) fn plan(
        &self,
        namespace: &Namespace,
        name: &str,
        lock: &Lock,
        ledger: &LedgerCopy,
        now: Moment,
    ) -> Result<Plan, Verdict> {
        let invalid = |what: String| Reason::InvalidSpec.because(what);
        let (lease, max_hold) = lock.times.clone().map_err(|error| invalid(format!("Correct the spec: {error}.")))?;
        let root_name = lock.spec.lock_ref.as_deref().unwrap_or(name);
        let Some(root) = namespace.lock(root_name) else {
            let message = format!("This namespace has no lock {root_name:?}. Create it, or create this one anew.");
            return Err(Reason::LockRefNotFound.because(message));
        };
        if lock.spec.lock_ref.is_some() && (root.spec.lock_ref.is_some() || root.permits() > 1) {
            let message = format!("{root_name} has a lockRef or permits itself. Refer to a lock that has neither.");
            return Err(invalid(message));
        }
        let (key, longest, recovery_wait) = match &root.spec.key {
            // Others who use a shared key cannot know this lease, so it must fit into the wait that they do know.
            Some(key) => {
                (self.shared_key(&namespace.name, key)?, self.recovery_wait, RecoveryWait::fixed(self.recovery_wait))
            }
            None => {
                // Until a longer lease is in the ledger, the holder is renewed with the one that is.
                let allowed = ledger.allows(&namespace.name, root_name, now);
                let least = if lock.spec.mode == Mode::Elect { SHORTEST_ELECT_LEASE } else { Lease::SHORTEST };
                if millis(allowed) < millis(lease.min(least)) {
                    return Err(unrecorded(ledger));
                }
                let key = Key::private(&self.cluster, &namespace.name, root_name);
                (key, allowed, ledger.recovery_wait(&namespace.name, root_name))
            }
        };
        let lease = lease.min(longest);
        if lock.spec.mode == Mode::Elect && lock.spec.holder.is_none() && lease < SHORTEST_ELECT_LEASE {
            let lease = show_duration(lease);
            return Err(invalid(format!(
                "Elected pods need a lease of 15s, not {lease}. Raise leaseDuration or, for a shared key, recoveryWait."
            )));
        }
        Ok(Plan { key, terms: Terms { lease, max_hold, recovery_wait } })
    }
}

fn unrecorded(ledger: &LedgerCopy) -> Verdict {
    Reason::LeaseNotRecorded.because(match &ledger.failure {
        Some(failure) => {
            format!("Nothing is granted until the lease is in the operator's ledger: {failure}. Run `holdfast doctor`.")
        }
        None => "The operator is about to enter the lease in its ledger.".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_needs_a_prefix_of_its_own_namespace() {
        let allowed_keys = ["shop=shop/", "*=all:"].map(|text| text.parse().unwrap()).into();
        let rules = Rules { allowed_keys, ..Rules::default() };
        for (namespace, key, allowed) in
            [("shop", "shop/a", true), ("bank", "all:a", true), ("bank", "shop/a", false), ("shop", "shopping", false)]
        {
            assert_eq!(rules.shared_key(namespace, key).is_ok(), allowed, "{namespace} {key}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_allowed_prefix_leads_to_a_private_key(text in "(\\*=)?(h|hold|holdfast|holdfast:lock)?[:/=a{]{0,3}|\\PC*") {
            if let Ok(allowed) = text.parse::<AllowedKey>() {
                assert!(!Key::private("a", "a", "a").as_str().starts_with(&allowed.prefix));
            }
        }
    }
}
