//! A task for each lock carries out what its machine decides, so that one slow lock delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, OwnedMutexGuard, Semaphore};
use tokio_util::sync::CancellationToken;

use super::decide::{Call, Machine, Mark, Notice, Step};
use super::replica::Replica;
use super::world::{Id, Lock, Now};
use crate::grant::Moment;
use crate::lease::{Key, Listener};
use crate::resource::{HANDOVER, Mode};

/// How many writes are under way at once. Each kind has its own, so that status never holds up a grant.
const POD_WRITES: usize = 64;
const STATUS_WRITES: usize = 16;
/// Few, so that an API server that cannot take them all still answers the others quickly.
const ROUTINE_STATUS_WRITES: usize = 4;
const EVENT_WRITES: usize = 4;
/// Further Events are dropped.
const WAITING_EVENTS: usize = 1000;

type Turn = Arc<tokio::sync::Mutex<()>>;

pub struct Actors {
    replica: Arc<Replica>,
    stop: CancellationToken,
    wakers: Mutex<HashMap<Id, Arc<Notify>>>,
    /// Rises whenever what Redis last said may no longer be true.
    doubts: AtomicU64,
    /// By pod UID. Locks that write to one pod take turns, or all but one would be out of date.
    turns: Mutex<HashMap<Box<str>, Turn>>,
    pod_writes: Semaphore,
    status_writes: Semaphore,
    routine_status_writes: Semaphore,
    event_writes: Semaphore,
    waiting_events: Arc<Semaphore>,
}

impl Actors {
    /// Reconciles every lock until `stop`.
    pub async fn run(replica: Arc<Replica>, stop: CancellationToken) {
        let actors = Arc::new(Self {
            replica: replica.clone(),
            stop: stop.clone(),
            wakers: Mutex::default(),
            doubts: AtomicU64::new(0),
            turns: Mutex::default(),
            pod_writes: Semaphore::new(POD_WRITES),
            status_writes: Semaphore::new(STATUS_WRITES),
            routine_status_writes: Semaphore::new(ROUTINE_STATUS_WRITES),
            event_writes: Semaphore::new(EVENT_WRITES),
            waiting_events: Arc::new(Semaphore::new(WAITING_EVENTS)),
        });
        *replica.actors.write() = Some(actors.clone());
        let ids = replica.world().lock_ids();
        ids.iter().for_each(|id| actors.wake(id));
        stop.cancelled().await;
        replica.actors.write().take_if(|present| Arc::ptr_eq(present, &actors));
    }

    pub fn wake(self: &Arc<Self>, id: &Id) {
        let mut wakers = self.wakers.lock();
        if let Some(waker) = wakers.get(id) {
            return waker.notify_one();
        }
        let waker = wakers.entry(id.clone()).or_default().clone();
        let actor = Box::new(Actor {
            actors: self.clone(),
            id: id.clone(),
            machine: Machine::default(),
            waker,
            bell: Arc::default(),
            listeners: Vec::new(),
            doubts: self.doubts.load(Ordering::Relaxed),
        });
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(Box::pin(actor.run())));
    }

    pub fn doubt(&self) {
        self.doubts.fetch_add(1, Ordering::Relaxed);
        self.wakers.lock().values().for_each(|waker| waker.notify_one());
    }

    async fn turn(&self, uid: &str) -> OwnedMutexGuard<()> {
        let turn = self.turns.lock().entry(uid.into()).or_default().clone();
        turn.lock_owned().await
    }

    fn end_turn(&self, uid: &str, turn: OwnedMutexGuard<()>) {
        drop(turn);
        let mut turns = self.turns.lock();
        if turns.get(uid).is_some_and(|turn| Arc::strong_count(turn) == 1) {
            turns.remove(uid);
        }
    }
}

struct Actor {
    actors: Arc<Actors>,
    id: Id,
    machine: Machine,
    /// The world has changed.
    waker: Arc<Notify>,
    /// Redis has sent a message.
    bell: Arc<Notify>,
    listeners: Vec<(Key, Listener)>,
    doubts: u64,
}

impl Actor {
    // A future has room for all that it may await, and for copies of its arguments. Most only wait, hence the boxes.
    async fn run(mut self: Box<Self>) {
        loop {
            match self.next() {
                Step::Redis(call) => Box::pin(self.call(&call)).await,
                Step::Mark(mark) => Box::pin(self.mark(mark)).await,
                Step::Report(report) => {
                    let (is_routine, stale_at) = (report.is_routine, report.stale_at);
                    drop(report);
                    Box::pin(self.report(is_routine, stale_at)).await;
                }
                Step::CloseHandover(lock) => Box::pin(self.close_handover(&lock)).await,
                Step::Wait(until) => {
                    Box::pin(self.listen()).await;
                    self.pause(until).await;
                }
                Step::Done => {
                    let mut wakers = self.actors.wakers.lock();
                    if self.waker.notified().now_or_never().is_none() {
                        wakers.remove(&self.id);
                        return;
                    }
                }
            }
        }
    }

    fn next(&mut self) -> Step {
        let doubts = self.actors.doubts.load(Ordering::Relaxed);
        if std::mem::replace(&mut self.doubts, doubts) != doubts {
            self.machine.doubt();
        }
        let step = self.machine.next(&self.actors.replica.world(), &self.id, Now::read());
        std::mem::take(&mut self.machine.notices).into_iter().for_each(|notice| self.tell(notice));
        step
    }

    async fn pause(&mut self, until: Moment) {
        tokio::select! {
            () = self.waker.notified() => {}
            () = self.bell.notified() => self.machine.ring(Moment::now()),
            () = until.reached(), if until != Moment::NEVER => {}
        }
    }

    async fn listen(&mut self) {
        let (store, keys) = (&self.actors.replica.store, self.machine.keys_to_hear());
        if !keys.iter().eq(self.listeners.iter().map(|(key, _)| key)) {
            let listen = |key| (Key::clone(key), store.listen(key, None, self.bell.clone()));
            self.listeners = keys.iter().map(listen).collect();
        }
        if self.machine.reaches_redis() {
            for (key, listener) in &self.listeners {
                store.tune(key, listener, false).await;
            }
        }
    }

    async fn call(&mut self, call: &Call) {
        let reply = self.actors.replica.metrics.time(self.actors.replica.store.call(&call.key, &call.request)).await;
        tracing::debug!(lock = %self.id, request = ?call.request, ?reply, "called Redis");
        self.machine.redis_replied(call, reply, Now::read());
    }

    async fn mark(&mut self, first: Mark) {
        let actors = self.actors.clone();
        let turn = actors.turn(&first.pod.uid).await;
        let slot = actors.pod_writes.acquire().await;
        // The pod may have changed during the wait.
        if let Step::Mark(mark) = self.next()
            && mark.pod.uid == first.pod.uid
        {
            let pod = self.id.sibling(mark.pod.name.clone());
            let patch = mark.patch(&self.id.name);
            if let Err(error) = Box::pin(actors.replica.patch_pod(&pod, &mark.pod.version, patch)).await {
                tracing::warn!(lock = %self.id, %pod, %error, "cannot patch the pod");
                self.machine.mark_failed(&mark, error.message, Moment::now());
            }
        }
        drop(slot);
        actors.end_turn(&first.pod.uid, turn);
    }

    async fn report(&mut self, is_routine: bool, stale_at: Moment) {
        let actors = self.actors.clone();
        let slots = if is_routine { &actors.routine_status_writes } else { &actors.status_writes };
        let _slot = tokio::select! {
            biased;
            slot = slots.acquire() => slot,
            () = self.pause(stale_at) => return,
        };
        let Step::Report(report) = self.next() else { return };
        match Box::pin(actors.replica.patch_lock(&self.id, &report.version, report.patch())).await {
            Ok(true) => self.machine.reported(&report, Moment::now()),
            Ok(false) => {}
            Err(error) => {
                tracing::warn!(lock = %self.id, %error, "cannot write the status");
                self.machine.report_failed(Moment::now());
            }
        }
    }

    async fn close_handover(&mut self, lock: &Lock) {
        let patch =
            json!({"metadata": {"uid": lock.uid, "resourceVersion": lock.version, "annotations": {HANDOVER: null}}});
        if let Err(error) = self.actors.replica.patch_lock(&self.id, &lock.version, patch).await {
            tracing::warn!(lock = %self.id, %error, "cannot close the hand-over");
        }
        self.machine.closing_tried(Moment::now());
    }

    fn tell(&self, notice: Notice) {
        let (lock, replica) = (&self.id, &self.actors.replica);
        match notice {
            Notice::Granted { holder, token } => {
                tracing::info!(%lock, %holder, token = token.0, "granted");
                replica.metrics.granted(Mode::Elect);
            }
            Notice::Renewed => replica.metrics.renewed(Mode::Elect),
            Notice::Lapsed { holder, token } => {
                tracing::info!(%lock, %holder, token = token.0, "the grant ran out");
                replica.metrics.lapsed.inc();
            }
            Notice::Event(event) => {
                let uid = replica.world().lock(lock).map(|lock| lock.uid.clone());
                let (Some(uid), Ok(waiting)) = (uid, self.actors.waiting_events.clone().try_acquire_owned()) else {
                    return;
                };
                let (actors, id) = (self.actors.clone(), lock.clone());
                tokio::spawn(async move {
                    let _slots = (waiting, actors.event_writes.acquire().await);
                    Box::pin(actors.replica.record(&id, uid, event)).await;
                });
            }
        }
    }
}
