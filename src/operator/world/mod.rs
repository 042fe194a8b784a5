//! What one replica knows of the cluster. It may be stale, and no promise depends on its being fresh. No I/O.

mod beat;
mod ledger;
mod lock;
mod lock_json;
mod namespace;
mod plan;
mod pod;
mod pod_json;
mod tenant;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

pub use beat::{Beat, FRESH, Now};
use jiff::Timestamp;
use ledger::{Entry, LedgerCopy};
pub use ledger::{Ledger, Reading};
pub use lock::{Lock, Pulse};
pub use lock_json::ApiLock;
pub use namespace::{Name, Namespace, POD_MEMORY};
pub use plan::{AllowedKey, Plan, Rules};
pub use pod::{Container, Cost, Phase, Pod, State};
pub use pod_json::ApiPod;
pub use tenant::Tenant;

use crate::grant::Moment;
use crate::lease::Record;
use crate::resource::{DistributedLock, Mode, Verdict};

/// Names a lock or a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub namespace: Name,
    pub name: Name,
}

impl Id {
    pub fn of(metadata: &kube::api::ObjectMeta) -> Self {
        let text = |field: &Option<String>| field.as_deref().unwrap_or_default().into();
        Self { namespace: text(&metadata.namespace), name: text(&metadata.name) }
    }

    pub fn sibling(&self, name: Name) -> Self {
        Self { namespace: self.namespace.clone(), name }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Where the state of an object came from, which decides whether it replaces the known one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Always: after a restore of etcd, versions start again.
    List,
    /// Unless a reply has brought a later version.
    Watch,
    /// Only a later version of the same object, since the watch may have reported its deletion.
    Reply,
}

impl Source {
    /// Takes the UID and the resourceVersion of each.
    fn replaces(self, known: Option<(&str, &str)>, new: (&str, &str)) -> bool {
        match known {
            _ if self == Self::List => true,
            // Versions are decimal numbers that rise.
            Some((uid, version)) if uid == new.0 => (new.1.len(), new.1) > (version.len(), version),
            _ => self == Self::Watch,
        }
    }
}

/// Each change gives the locks that it concerns.
#[derive(Debug, Default)]
pub struct World {
    pub rules: Rules,
    ledger: LedgerCopy,
    namespaces: BTreeMap<Name, Namespace>,
    beats: BTreeMap<Name, Beat>,
    /// By node and namespace.
    pods_by_node: BTreeMap<Name, BTreeMap<Name, BTreeSet<Name>>>,
}

impl World {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.namespaces.values()
    }

    pub fn lock(&self, id: &Id) -> Option<&Arc<Lock>> {
        self.namespace(&id.namespace)?.lock(&id.name)
    }

    pub fn lock_ids(&self) -> Vec<Id> {
        self.namespaces().flat_map(|it| it.lock_names().map(|name| it.id(name))).collect()
    }

    pub fn beat(&self, node: &str) -> Option<Beat> {
        self.beats.get(node).copied()
    }

    pub fn beats(&self) -> impl Iterator<Item = (&Name, &Beat)> {
        self.beats.iter()
    }

    pub fn plan(&self, namespace: &Namespace, name: &str, lock: &Lock, now: Moment) -> Result<Plan, Verdict> {
        self.rules.plan(namespace, name, lock, &self.ledger, now)
    }

    fn entries(&self) -> impl Iterator<Item = (&Namespace, &Name, Entry<'_>)> {
        self.namespaces().flat_map(|it| it.locks().filter_map(move |(name, _)| Some((it, name, it.entry(name)?))))
    }

    pub fn lacks_entry(&self, id: &Id, now: Moment) -> bool {
        let entry = self.namespace(&id.namespace).and_then(|it| it.entry(&id.name));
        entry.is_some_and(|entry| self.ledger.lacks(&entry, now))
    }

    pub fn lacks_entries(&self, now: Moment) -> bool {
        self.entries().any(|(.., entry)| self.ledger.lacks(&entry, now))
    }

    /// `stored`, with the lease of every lock.
    pub fn amend_ledger(&self, stored: &Ledger, now: Moment) -> Ledger {
        self.ledger.amend(stored, self.entries().map(|(.., entry)| entry), now)
    }

    pub fn set_ledger(&mut self, reading: Reading, now: Moment) -> Vec<Id> {
        let lacking = self.entries().filter(|(.., entry)| self.ledger.lacks(entry, now));
        let concerned = lacking.map(|(namespace, name, _)| namespace.id(name)).collect();
        if let Some(stored) = reading.stored {
            self.ledger.adopt(stored, reading.began, now);
        }
        self.ledger.failure = reading.failure;
        concerned
    }

    pub fn keeps_ledger(&self) -> bool {
        self.ledger.failure.is_none()
    }

    /// Whether the death of a lease's holder is proven.
    pub fn is_dead(&self, record: &Record) -> bool {
        let Some(tenant) = Tenant::of(record).filter(|tenant| tenant.cluster == self.rules.cluster) else {
            return false;
        };
        let namespace = self.namespace(tenant.namespace);
        namespace.and_then(|it| it.same_pod(tenant.pod, tenant.uid).or(it.former_pod(tenant.uid))).is_some_and(|pod| {
            pod.is_dead() || tenant.process.is_some_and(|(container, millis)| pod.has_outlived(container, millis))
        })
    }

    fn namespace_mut(&mut self, name: &Name) -> &mut Namespace {
        self.namespaces.entry(name.clone()).or_insert_with(|| Namespace::new(name.clone()))
    }

    pub fn put_lock(&mut self, resource: DistributedLock, source: Source, now: Now) -> Vec<Id> {
        let id = Id::of(&resource.metadata);
        let known = self.lock(&id);
        let lock = Lock::read(resource, known.map(|it| &**it), now);
        if !source.replaces(known.map(|it| (&*it.uid, &*it.version)), (&lock.uid, &lock.version)) {
            return Vec::new();
        }
        self.set_lock(&id, Some(Arc::new(lock)), now.moment)
    }

    pub fn set_lock(&mut self, id: &Id, lock: Option<Arc<Lock>>, now: Moment) -> Vec<Id> {
        let namespace = self.namespace_mut(&id.namespace);
        namespace.set_lock(&id.name, lock, now);
        namespace.referrers(&id.name).chain([&id.name]).map(|name| id.sibling(name.clone())).collect()
    }

    pub fn put_pod(&mut self, namespace: &Name, pod: Pod, source: Source, now: Moment) -> Vec<Id> {
        let known = self.namespace(namespace).and_then(|it| it.pod(&pod.name));
        if !source.replaces(known.map(|it| (&*it.uid, &*it.version)), (&pod.uid, &pod.version)) {
            return Vec::new();
        }
        self.set_pod(&Id { namespace: namespace.clone(), name: pod.name.clone() }, Some(pod), now)
    }

    pub fn set_pod(&mut self, id: &Id, mut pod: Option<Pod>, now: Moment) -> Vec<Id> {
        let known = self.namespace(&id.namespace).and_then(|it| it.pod(&id.name)).cloned();
        if let Some(names) = known.as_ref().and_then(|it| self.pods_by_node.get_mut(&it.node)?.get_mut(&id.namespace)) {
            names.remove(&id.name);
        }
        if let Some(pod) = &mut pod {
            pod.grace.1 = known.filter(|it| it.uid == pod.uid && it.terminating).map_or(now, |it| it.grace.1);
            let node = self.pods_by_node.entry(pod.node.clone());
            pod.node = node.key().clone();
            node.or_default().entry(id.namespace.clone()).or_default().insert(id.name.clone());
        }
        let locks = self.namespace_mut(&id.namespace).set_pod(&id.name, pod.map(Arc::new), now);
        locks.into_iter().map(|name| id.sibling(name)).collect()
    }

    pub fn set_beat(&mut self, node: &Name, stamp: Option<Timestamp>, now: Now) -> Vec<Id> {
        match stamp {
            Some(stamp) => self.beats.insert(node.clone(), Beat::after(self.beat(node), stamp, now)),
            None => self.beats.remove(node),
        };
        let mut ids = Vec::new();
        for (name, pods) in self.pods_by_node.get(node).into_iter().flatten() {
            let Some(namespace) = self.namespace(name) else { continue };
            let locks = pods.iter().flat_map(|pod| namespace.locks_of(pod));
            let elects = |lock: &&Name| namespace.lock(lock).is_none_or(|it| it.spec.mode == Mode::Elect);
            ids.extend(locks.filter(elects).map(|lock| Id { namespace: name.clone(), name: lock.clone() }));
        }
        ids
    }

    /// Drops what is no longer needed.
    pub fn forget(&mut self, now: Moment) {
        self.namespaces.retain(|_, namespace| namespace.forget(now));
        self.pods_by_node.retain(|_, namespaces| {
            namespaces.retain(|_, pods| !pods.is_empty());
            !namespaces.is_empty()
        });
    }
}
