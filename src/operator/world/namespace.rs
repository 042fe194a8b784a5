//! The locks and pods of one namespace, and which pods concern which lock.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use super::{Entry, Id, Lock, Pod};
use crate::grant::Moment;

/// How long a deleted pod is remembered, for its proof of death and to refuse its token.
pub const POD_MEMORY: Duration = Duration::from_secs(150);
/// And a deleted lock, for the release that its deletion may stand for.
const LOCK_MEMORY: Duration = Duration::from_secs(30);

pub type Name = Arc<str>;

#[derive(Debug, Default)]
pub struct Namespace {
    pub name: Name,
    locks: BTreeMap<Name, Arc<Lock>>,
    /// By the name of a lock: those that contend for it through `lockRef`.
    referrers: BTreeMap<String, BTreeSet<Name>>,
    /// Locks, after the `label_hash` of a label that they require. A pod is compared with no others.
    by_label: BTreeSet<(u64, Name)>,
    /// By UID.
    former_locks: BTreeMap<String, (Arc<Lock>, Moment)>,
    /// With the locks that each is a member of.
    pods: BTreeMap<Name, (Arc<Pod>, Box<[Name]>)>,
    /// By lock, present or not: the pods that it selects or has marked.
    members: BTreeMap<Name, BTreeSet<Name>>,
    /// By UID.
    former_pods: BTreeMap<Box<str>, (Arc<Pod>, Moment)>,
}

fn concerns(name: &str, lock: Option<&Arc<Lock>>, pod: &Pod) -> bool {
    lock.is_some_and(|lock| lock.selects(pod)) || pod.marked_for().any(|marked| marked == name)
}

fn label_hash(label: Option<(&str, &str)>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(label)
}

impl Lock {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    fn label_hash(&self) -> Option<u64> {
        self.spec.selector.as_ref().map(|selector| label_hash(selector.required_label()))
    }
}

fn unlist<K: Ord + std::borrow::Borrow<str>>(index: &mut BTreeMap<K, BTreeSet<Name>>, key: &str, name: &str) {
    if index.get_mut(key).is_some_and(|names| names.remove(name) && names.is_empty()) {
        index.remove(key);
    }
}

impl Namespace {
    pub fn new(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn id(&self, name: &Name) -> Id {
        Id { namespace: self.name.clone(), name: name.clone() }
    }

    pub fn lock(&self, name: &str) -> Option<&Arc<Lock>> {
        self.locks.get(name)
    }

    pub fn locks(&self) -> impl Iterator<Item = (&Name, &Arc<Lock>)> {
        self.locks.iter()
    }

    /// The last state of a lock that was deleted lately.
    pub fn former_lock(&self, uid: &str) -> Option<&Lock> {
        self.former_locks.get(uid).map(|(lock, _)| &**lock)
    }

    /// Every name that needs looking after: locks, and marks that deleted ones left.
    pub fn lock_names(&self) -> impl Iterator<Item = &Name> {
        self.locks.keys().chain(self.members.keys())
    }

    pub fn pod(&self, name: &str) -> Option<&Arc<Pod>> {
        self.pods.get(name).map(|(pod, _)| pod)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.values().map(|(pod, _)| pod)
    }

    /// That very pod, if it still exists.
    pub fn same_pod(&self, name: &str, uid: &str) -> Option<&Arc<Pod>> {
        self.pod(name).filter(|pod| *pod.uid == *uid)
    }

    /// The last state of a pod that was deleted lately.
    pub fn former_pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.former_pods.get(uid).map(|(pod, _)| pod)
    }

    pub fn members(&self, lock: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.members.get(lock).into_iter().flatten().filter_map(|name| self.pod(name))
    }

    pub(super) fn locks_of(&self, pod: &str) -> &[Name] {
        self.pods.get(pod).map_or(&[], |(_, locks)| locks)
    }

    pub(super) fn referrers(&self, lock: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.referrers.get(lock).into_iter().flatten()
    }

    /// What the ledger must have before this lock is granted, unless its key is shared.
    pub(super) fn entry(&self, name: &str) -> Option<Entry<'_>> {
        let (name, lock) = self.locks.get_key_value(name).filter(|(_, lock)| lock.spec.key.is_none())?;
        Some(Entry { namespace: &self.name, lock: lock.spec.lock_ref.as_deref().unwrap_or(name), lease: lock.lease() })
    }

    /// Adds, replaces or removes a lock.
    pub(super) fn set_lock(&mut self, name: &Name, lock: Option<Arc<Lock>>, now: Moment) {
        let old = match &lock {
            Some(lock) => self.locks.insert(name.clone(), lock.clone()),
            None => self.locks.remove(name),
        };
        if let Some(old) = &old {
            let root = old.spec.lock_ref.as_deref().unwrap_or(name);
            unlist(&mut self.referrers, root, name);
            if lock.as_ref().is_none_or(|new| new.uid != old.uid) {
                self.former_locks.insert(old.uid.clone(), (old.clone(), now + LOCK_MEMORY));
            }
        }
        if let Some(root) = lock.as_ref().and_then(|lock| lock.spec.lock_ref.clone()) {
            self.referrers.entry(root).or_default().insert(name.clone());
        }
        if old.as_ref().and_then(|it| it.spec.selector.as_ref())
            != lock.as_ref().and_then(|it| it.spec.selector.as_ref())
        {
            if let Some(hash) = old.and_then(|it| it.label_hash()) {
                self.by_label.remove(&(hash, name.clone()));
            }
            self.by_label.extend(lock.as_ref().and_then(|it| Some((it.label_hash()?, name.clone()))));
            self.gather_members(name, lock.as_ref());
        }
    }

    fn gather_members(&mut self, name: &Name, lock: Option<&Arc<Lock>>) {
        let before = self.members.remove(name).unwrap_or_default();
        for (pod_name, (pod, locks)) in &mut self.pods {
            let was_member = before.contains(pod_name);
            let member = if was_member { concerns(name, lock, pod) } else { lock.is_some_and(|it| it.selects(pod)) };
            if member != was_member {
                *locks = locks.iter().filter(|other| *other != name).chain(member.then_some(name)).cloned().collect();
            }
            if member {
                self.members.entry(name.clone()).or_default().insert(pod_name.clone());
            }
        }
    }

    fn selecting<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Name> {
        let hashes = pod.labels.iter().map(Some).chain([None]).map(label_hash);
        let near =
            hashes.flat_map(|hash| self.by_label.range((hash, Name::default())..).take_while(move |it| it.0 == hash));
        near.map(|(_, name)| name).filter(|name| self.lock(name).is_some_and(|lock| lock.selects(pod)))
    }

    /// Adds, replaces or removes a pod. Gives the locks that this concerns.
    pub(super) fn set_pod(&mut self, name: &Name, pod: Option<Arc<Pod>>, now: Moment) -> Vec<Name> {
        let (old, old_locks) = self.pods.remove(name).unzip();
        let old_locks = old_locks.unwrap_or_default();
        if let Some(old) = old.clone().filter(|old| pod.as_ref().is_none_or(|new| new.uid != old.uid)) {
            self.former_pods.insert(old.uid.clone(), (old, now + POD_MEMORY));
        }
        let mut locks = Vec::new();
        if let Some(pod) = pod {
            // Most changes leave the labels alone, and need no search.
            if old.is_some_and(|old| old.labels == pod.labels) {
                locks.extend(old_locks.iter().filter(|it| concerns(it, self.lock(it), &pod)).cloned());
            } else {
                locks.extend(self.selecting(&pod).cloned());
            }
            for marked in pod.marked_for() {
                if !locks.iter().any(|known| **known == *marked) {
                    locks.push(marked.into());
                }
            }
            for lock in &locks {
                self.members.entry(lock.clone()).or_default().insert(name.clone());
            }
            self.pods.insert(name.clone(), (pod, locks.as_slice().into()));
        }
        for left in old_locks {
            if !locks.contains(&left) {
                unlist(&mut self.members, &left, name);
                locks.push(left);
            }
        }
        locks
    }

    /// Drops memories that have served their time, and says whether anything is left.
    pub(super) fn forget(&mut self, now: Moment) -> bool {
        self.former_pods.retain(|_, (_, until)| now < *until);
        self.former_locks.retain(|_, (_, until)| now < *until);
        !(self.locks.is_empty() && self.pods.is_empty() && self.former_pods.is_empty() && self.former_locks.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use serde_json::json;

    use super::*;
    use crate::operator::world::Now;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_locks_members_are_the_pods_that_it_selects(
            changes in vec((0..4u8, "[pq]", btree_map("[ab]", "[xy]", 0..3)), 1..30),
        ) {
            let (mut namespace, now) = (Namespace::default(), Now::read());
            for (kind, name, labels) in changes {
                let name = Name::from(name);
                let resource = json!({"metadata": {}, "spec": {"selector": {"matchLabels": labels}}});
                let lock = Lock::read(serde_json::from_value(resource).unwrap(), None, now);
                let pod = Pod { name: name.clone(), labels: labels.iter().collect(), ..Pod::default() };
                match kind {
                    0 | 1 => namespace.set_lock(&name, (kind == 0).then(|| lock.into()), now.moment),
                    _ => _ = namespace.set_pod(&name, (kind == 2).then(|| pod.into()), now.moment),
                }
                for (name, lock) in namespace.locks() {
                    assert!(namespace.members(name).eq(namespace.pods().filter(|pod| lock.selects(pod))));
                }
            }
        }
    }
}
