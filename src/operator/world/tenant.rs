//! What the operator stores with a lease, so that any replica can tell whose it is.

use std::fmt;

use crate::lease::Record;

/// `pod <namespace>/<name> of cluster <id> | <cluster> <namespace> <lock> <pod> <uid> [<container or *> <millis>]`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant<'a> {
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub lock: &'a str,
    pub pod: &'a str,
    pub uid: &'a str,
    /// In Request mode: the caller's container, and a time at which the caller was running.
    pub process: Option<(Option<&'a str>, u64)>,
}

impl<'a> Tenant<'a> {
    /// `None` unless a pod holds it.
    pub fn of(record: &'a Record) -> Option<Self> {
        record.owner.as_ref()?;
        let mut words = record.details.strip_prefix("pod ")?.split_once(" | ")?.1.split(' ');
        let mut word = || words.next();
        let (cluster, namespace, lock, pod, uid) = (word()?, word()?, word()?, word()?, word()?);
        let process = word().zip(word().and_then(|millis| millis.parse().ok()));
        let process = process.map(|(container, millis)| (Some(container).filter(|name| *name != "*"), millis));
        Some(Self { cluster, namespace, lock, pod, uid, process })
    }
}

impl fmt::Display for Tenant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, namespace, lock, pod, uid, process } = self;
        write!(f, "pod {namespace}/{pod} of cluster {cluster} | {cluster} {namespace} {lock} {pod} {uid}")?;
        process.map_or(Ok(()), |(container, millis)| write!(f, " {} {millis}", container.unwrap_or("*")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(details: String) -> Record {
        Record { token: crate::Token(2), owner: Some(crate::grant::Owner::random()), details }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_tenant_reads_back(name in "[a-z0-9.-]{1,9}", container in proptest::option::of("[a-z-]{0,9}"), millis: Option<u64>) {
            let process = millis.map(|millis| (container.as_deref(), millis));
            let tenant = Tenant { cluster: "c", namespace: "n", lock: "l", pod: &name, uid: "u", process };
            assert_eq!(Tenant::of(&record(tenant.to_string())), Some(tenant));
        }

        #[test]
        fn any_details_are_no_tenant_or_one_that_was_named_in_them(details in "(pod )?[ |*a1é]{0,30}|\\PC*") {
            assert!(Tenant::of(&record(details.clone())).is_none_or(|tenant| details.contains(tenant.uid)));
        }
    }
}
