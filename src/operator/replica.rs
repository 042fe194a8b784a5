//! What the tasks of one operator process share.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Resource};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};

use super::Settings;
use super::actor::Actors;
use super::auth::Tokens;
use super::metrics::Metrics;
use super::secrets::State;
use super::world::{Id, Name, Reading, Rules, World};
use crate::grant::Moment;
use crate::lease::Store;

pub struct Replica {
    pub settings: Settings,
    pub client: kube::Client,
    pub store: Store,
    pub metrics: Metrics,
    pub tokens: Tokens,
    pub state: watch::Receiver<State>,
    /// The certificates that clients are to trust, as PEM.
    pub authorities: watch::Receiver<String>,
    /// `Some` while this replica reconciles.
    pub actors: RwLock<Option<Arc<Actors>>>,
    /// A lock was created, deleted or given another spec.
    pub locks_changed: Notify,
    /// A lock has a lease that the ledger lacks.
    pub entry_wanted: Notify,
    world: RwLock<World>,
    /// By namespace: the acquires that wait.
    listeners: Mutex<HashMap<Name, watch::Sender<()>>>,
}

impl Replica {
    pub fn new(
        settings: Settings,
        client: kube::Client,
        store: Store,
        rules: Rules,
        state: watch::Receiver<State>,
        authorities: watch::Receiver<String>,
    ) -> Self {
        Self {
            tokens: Tokens::new(client.clone()),
            metrics: Metrics::new(),
            actors: RwLock::default(),
            locks_changed: Notify::new(),
            entry_wanted: Notify::new(),
            world: RwLock::new(World::new(rules)),
            listeners: Mutex::default(),
            settings,
            client,
            store,
            state,
            authorities,
        }
    }

    /// Each watched namespace, or `None` for all at once.
    pub fn scopes(&self) -> impl Iterator<Item = Option<&str>> {
        let listed = &self.settings.watched_namespaces;
        listed.iter().map(|name| Some(name.as_str())).chain(listed.is_empty().then_some(None))
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, scope: Option<&str>) -> Api<K> {
        scope.map_or_else(|| Api::all(self.client.clone()), |name| Api::namespaced(self.client.clone(), name))
    }

    pub fn world(&self) -> RwLockReadGuard<'_, World> {
        self.world.read()
    }

    /// Changes the world, and wakes the locks that this concerns. Gives the first of them.
    fn apply(&self, change: impl FnOnce(&mut World) -> Vec<Id>) -> Option<Id> {
        let concerned = change(&mut self.world.write());
        if let Some(actors) = &*self.actors.read() {
            concerned.iter().for_each(|id| actors.wake(id));
        }
        concerned.into_iter().next()
    }

    pub fn change(&self, change: impl FnOnce(&mut World) -> Vec<Id>) {
        self.apply(change);
    }

    pub fn change_pods(&self, change: impl FnOnce(&mut World) -> Vec<Id>) {
        if let Some(id) = self.apply(change) {
            self.tell_listeners(&id.namespace);
        }
    }

    pub fn change_lock(&self, id: &Id, change: impl FnOnce(&mut World) -> Vec<Id>) {
        let policy = || self.world().lock(id).map(|lock| (lock.uid.clone(), lock.generation, lock.handover.clone()));
        let before = policy();
        self.apply(change);
        if policy() != before {
            self.tell_listeners(&id.namespace);
            self.locks_changed.notify_one();
            if self.world().lacks_entry(id, Moment::now()) {
                self.entry_wanted.notify_one();
            }
        }
    }

    pub fn change_ledger(&self, reading: Reading) {
        let mut namespaces = BTreeSet::new();
        self.apply(|world| {
            let ids = world.set_ledger(reading, Moment::now());
            namespaces.extend(ids.iter().map(|id| id.namespace.clone()));
            ids
        });
        namespaces.iter().for_each(|namespace| self.tell_listeners(namespace));
    }

    /// What Redis last said of any lock may no longer be true.
    pub fn doubt_redis(&self) {
        if let Some(actors) = &*self.actors.read() {
            actors.doubt();
        }
        self.listeners.lock().values().for_each(|listeners| listeners.send_replace(()));
    }

    fn tell_listeners(&self, namespace: &str) {
        if let Some(listeners) = self.listeners.lock().get(namespace) {
            listeners.send_replace(());
        }
    }

    pub fn listen(&self, namespace: &str) -> watch::Receiver<()> {
        let mut listeners = self.listeners.lock();
        match listeners.get(namespace) {
            Some(sender) => sender.subscribe(),
            None => listeners.entry(namespace.into()).or_default().subscribe(),
        }
    }

    /// Drops what is no longer needed.
    pub fn forget(&self) {
        self.world.write().forget(Moment::now());
        self.listeners.lock().retain(|_, sender| !sender.is_closed());
        self.tokens.forget(&self.world());
    }
}
