use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::{Ask, Confirmed, Key, Listener, Occupant, Outcome, Request, Store};
use crate::grant::{Moment, Result};

/// How often a waiter asks again unbidden. A short lease needs a quick pace, or a dead waiter would outlast it.
#[derive(Clone, Copy, Debug)]
pub struct Pace(Duration);

impl Pace {
    /// The pace for a lease.
    pub fn new(lease: Duration) -> Self {
        Self((lease / 4).min(Duration::from_secs(1)))
    }

    /// The time between two polls.
    pub fn poll(self) -> Duration {
        self.0
    }

    /// How long a place outlives its waiter's last poll.
    pub fn patience(self) -> Duration {
        self.0 * 5 / 2
    }

    /// When to ask again after `outcome`, if no message comes first.
    pub fn next_try(self, outcome: &Outcome, now: Moment) -> Moment {
        let poll = now + self.0;
        match outcome {
            // Some other clients release without a message.
            Outcome::Held { occupant: Occupant { record: None, gone_by }, waiters: 0 } => {
                (now + self.0 / 10).min(*gone_by)
            }
            Outcome::Held { occupant, .. } => poll.min(occupant.gone_by),
            Outcome::Queued { turn_ends: end, .. } | Outcome::Recovering { opens: end, .. } => poll.min(*end),
            _ => poll,
        }
    }
}

/// Waits for any one of a lock's permits.
pub struct Waiter<'a> {
    store: &'a Store,
    permits: Vec<(Key, Listener)>,
    bell: Arc<Notify>,
    request: Request,
    next_try: Moment,
}

impl<'a> Waiter<'a> {
    /// Listens from before the first try, so that no turn is missed.
    pub fn new(store: &'a Store, key: &Key, permits: u32, ask: Ask) -> Self {
        let bell = Arc::new(Notify::new());
        let listen = |key: Key| (key.clone(), store.listen(&key, Some(&ask.place.id), bell.clone()));
        let permits = (0..permits).map(|index| listen(key.permit(index))).collect();
        Self { store, permits, bell, request: Request::Acquire(ask), next_try: Moment::BOOT }
    }

    /// Tries each permit once, keeping a place in its queue for `patience`. Gives the permit that was granted, or
    /// the outcome for each.
    pub async fn try_once(&mut self, patience: Duration) -> Result<Result<(u32, Confirmed), Vec<Outcome>>> {
        let Request::Acquire(ask) = &mut self.request else { unreachable!("made in `new`") };
        ask.place.patience = patience;
        let (pace, owner) = (Pace::new(ask.terms.lease), ask.owner.clone());
        self.next_try = Moment::now() + pace.poll() / 4;
        let mut outcomes = Vec::new();
        for ((key, listener), permit) in self.permits.iter().zip(0..) {
            let outcome = self.store.call(key, &self.request).await?;
            if let Outcome::Granted(confirmed) = outcome {
                // Only places: a copy of this request may have been granted another permit, and the client told.
                for (other, _) in self.permits.iter().filter(|(other, _)| other != key) {
                    _ = self.store.call(other, &Request::leave_queue(owner.clone())).await;
                }
                return Ok(Ok((permit, confirmed)));
            }
            if !patience.is_zero() && outcome != Outcome::Done {
                let next = matches!(outcome, Outcome::Held { occupant: Occupant { record: None, .. }, waiters: 0 });
                self.store.tune(key, listener, next).await;
            }
            outcomes.push(outcome);
        }
        let now = Moment::now();
        self.next_try = outcomes.iter().map(|outcome| pace.next_try(outcome, now)).min().unwrap_or(now);
        Ok(Err(outcomes))
    }

    /// Resolves when another try is worth making, or at `deadline`.
    pub async fn pause(&self, deadline: Moment) {
        tokio::select! {
            () = self.bell.notified() => {}
            () = self.next_try.min(deadline).reached() => {}
        }
    }
}
