//! The Lua script in Rust, without once IDs, minimum holds or shared counters. `conformance` holds the two together.

use std::collections::HashMap;

use holdfast::grant::{Lease as Limits, Owner, Token, millis};
use holdfast::lease::{Ask, Belief, Key, RecoveryWait, Reply, Request, Terms};

#[derive(Clone, Debug)]
struct Lease {
    token: u64,
    owner: Owner,
    details: String,
    /// Its last millisecond.
    ends: u64,
}

#[derive(Clone, Debug)]
struct Waiter {
    place: Owner,
    rank: i64,
    deadline: u64,
}

#[derive(Clone, Debug, Default)]
struct Lock {
    lease: Option<Lease>,
    queue: Vec<Waiter>,
}

/// Times are microseconds on the server's clock.
#[derive(Clone, Debug, Default)]
pub struct Model {
    locks: HashMap<Key, Lock>,
    /// When the marker was made, unless there is none for the present replication ID.
    since: Option<u64>,
    last_token: u64,
}

fn reply(kind: &str, token: u64, millis: i64, since: u64) -> Reply {
    (kind.into(), token, millis, String::new(), 0, since)
}

fn time_to_live(terms: &Terms, token: u64, now: u64) -> i64 {
    let left = |limit| millis(limit) as i64 - (now.saturating_sub(token) / 1000) as i64;
    terms.max_hold.map_or(i64::MAX, left).min(millis(terms.lease) as i64)
}

impl Lock {
    fn extend(&mut self, ttl: i64, now: u64) {
        self.lease.iter_mut().for_each(|lease| lease.ends = lease.ends.max(now / 1000 + ttl as u64));
    }

    fn token_of(&self, owner: &Owner) -> Option<u64> {
        self.lease.as_ref().filter(|lease| lease.owner == *owner).map(|lease| lease.token)
    }

    fn leave(&mut self, place: &Owner) {
        self.queue.retain(|waiter| waiter.place != *place);
    }

    /// The reply for a lock that is recovering or held.
    fn refusal(&self, waiters: usize, (since, opens): (u64, u64), now: u64) -> Option<Reply> {
        let field = self.lease.as_ref().map(|it| format!("holdfast {} {} {}", it.token, it.owner.as_str(), it.details));
        let (kind, millis) = match &self.lease {
            _ if now < opens => (if since == now { "forgot" } else { "recovering" }, (opens - now).div_ceil(1000)),
            lease => ("held", lease.as_ref()?.ends - now / 1000),
        };
        Some((kind.into(), 0, millis as i64, field.unwrap_or_default(), waiters as u32, since))
    }

    fn acquire(&mut self, ask: &Ask, last_token: &mut u64, (since, opens): (u64, u64), now: u64) -> Reply {
        let (first, place) = (self.queue.first().cloned(), &ask.place.id);
        let own = self.token_of(&ask.owner);
        let reissue = own.is_some_and(|token| token < opens);
        let is_next = self.lease.is_none() && first.as_ref().is_none_or(|first| first.place == *place);
        let token = match own.filter(|token| !reissue && time_to_live(&ask.terms, *token, now) > 0) {
            _ if now < opens => None,
            None if reissue || is_next => {
                *last_token = now.max(*last_token + 1);
                let ends = self.lease.as_ref().map_or(0, |promised| promised.ends);
                let (owner, details) = (ask.owner.clone(), ask.details.to_string());
                Some(self.lease.insert(Lease { token: *last_token, owner, details, ends }).token)
            }
            token => token,
        };
        if let Some(token) = token {
            let ttl = time_to_live(&ask.terms, token, now);
            self.extend(ttl, now);
            self.leave(place);
            return reply("granted", token, ttl, since);
        }

        let known = self.queue.iter().find(|waiter| waiter.place == *place).map(|waiter| waiter.rank);
        self.leave(place);
        if millis(ask.place.patience) > 0 {
            let rank = known.unwrap_or(now as i64 - i64::from(ask.place.priority) * 50_000_000_000_000);
            self.queue.push(Waiter { place: place.clone(), rank, deadline: now + millis(ask.place.patience) * 1000 });
            self.queue.sort_by(|a, b| (a.rank, a.place.as_str()).cmp(&(b.rank, b.place.as_str())));
        }
        let ahead = self.queue.iter().position(|waiter| waiter.place == *place).unwrap_or(self.queue.len());
        self.refusal(ahead, (since, opens), now).unwrap_or_else(|| {
            let turn = first.filter(|_| ahead > 0).map_or(0, |first| (first.deadline - now).div_ceil(1000));
            ("queued".into(), 0, turn as i64, String::new(), ahead as u32, since)
        })
    }
}

impl Model {
    /// As a replica that is promoted.
    pub fn with_new_replication_id(self) -> Self {
        Self { since: None, ..self }
    }

    pub fn call(&mut self, key: &Key, request: &Request, belief: Belief, now: u64) -> Reply {
        let Self { locks, since, last_token } = self;
        let lock = locks.entry(key.clone()).or_default();
        lock.lease.take_if(|lease| lease.ends < now / 1000);
        lock.queue.retain(|waiter| waiter.deadline > now);
        let mut marker = |wait: RecoveryWait| {
            let since = *since.get_or_insert(now);
            let wait = if [0, since].contains(&belief.marker) { wait.span } else { Limits::LONGEST };
            (since, since + millis(wait) * 1000)
        };
        match request {
            Request::Acquire(ask) => lock.acquire(ask, last_token, marker(ask.terms.recovery_wait), now),
            Request::Renew { owner, token: Token(token), terms, .. } => match time_to_live(terms, *token, now) {
                _ if lock.token_of(owner) != Some(*token) => reply("absent", 0, 0, 0),
                ..=0 => reply("withheld", 0, 0, 0),
                ttl => {
                    lock.extend(ttl, now);
                    reply("granted", *token, ttl, 0)
                }
            },
            &Request::TakeBack { ref owner, token: Token(token), ref terms, ref details, .. } => {
                let ((since, opens), ttl) = (marker(terms.recovery_wait), time_to_live(terms, token, now));
                let is_there = lock.token_of(owner) == Some(token);
                let in_the_way = lock.lease.as_ref().is_some_and(|lease| lease.token >= token);
                if ttl <= 0 || !is_there && (in_the_way || now.max(token) >= opens) {
                    return reply("absent", 0, 0, since);
                }
                if !is_there {
                    lock.lease = Some(Lease { token, owner: owner.clone(), details: details.clone(), ends: 0 });
                    *last_token = token.max(*last_token);
                }
                lock.extend(ttl, now);
                reply("granted", token, ttl, since)
            }
            Request::Release { owner, token, .. } => {
                if token.is_none_or(|token| token.0 <= 1) {
                    lock.leave(owner);
                }
                let freed =
                    lock.lease.take_if(|it| it.owner == *owner && token.is_none_or(|token| token.0 == it.token));
                reply(if freed.is_some() { "freed" } else { "absent" }, 0, 0, 0)
            }
            Request::Inspect { recovery_wait } => {
                let (marker, waiters) = (marker(*recovery_wait), lock.queue.len());
                let absent = || ("absent".into(), 0, 0, String::new(), waiters as u32, marker.0);
                lock.refusal(waiters, marker, now).unwrap_or_else(absent)
            }
        }
    }
}
