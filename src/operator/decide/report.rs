//! The status and the Events: what to write, and how often.

use std::time::Duration;

use serde_json::{Value, json};

use super::alarm::Alarm;
use super::marks::Backoff;
use super::picture::{Picture, whole_second};
use crate::grant::{Bucket, Moment, Token};
use crate::operator::world::{Lock, Now};
use crate::resource::{Condition, HELD, Holding, MOST_PERMITS, Mode, READY, Reason, Status, Verdict};

const SLOWEST_RETRY: Duration = Duration::from_secs(8);
/// `nextGrantAt` is not rewritten for a change of this many seconds.
const NEXT_GRANT_JITTER: u64 = 2;

/// What a write changes at most, which sets how often such a write is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Waiting,
    Expiry,
    State,
}

impl Change {
    fn between(old: &Status, new: &Status) -> Option<Self> {
        // The usual case, which needs no copies.
        if old == new {
            return None;
        }
        let without = |status: &Status, change: Self| {
            let mut status = Status { waiting: None, next_grant_at: None, ..status.clone() };
            if change == Self::Expiry {
                status.holders.iter_mut().chain([&mut status.holder]).for_each(|holding| holding.expires_at = None);
            }
            status
        };
        let seconds = |status: &Status| status.next_grant_at.as_ref().map_or(0, |time| time.0.as_second());
        match [Self::Waiting, Self::Expiry].into_iter().find(|change| without(old, *change) == without(new, *change)) {
            Some(Self::Waiting) if seconds(old).abs_diff(seconds(new)) > NEXT_GRANT_JITTER => Some(Self::State),
            Some(Self::Waiting) if old.waiting == new.waiting => None,
            found => found.or(Some(Self::State)),
        }
    }

    fn spacing_and_burst(self) -> (Duration, u32) {
        match self {
            Self::Waiting => (Duration::from_secs(10), 2),
            Self::Expiry => (Duration::from_secs(8), 2),
            Self::State => (Duration::from_secs(1), 10),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub reason: String,
    pub note: String,
    pub warning: bool,
}

impl Event {
    pub fn normal(reason: &str, note: String) -> Self {
        Self { reason: reason.into(), note, warning: false }
    }
}

/// A write to the status, valid only for the version that it was decided on.
#[derive(Clone, Debug)]
pub struct Report {
    pub uid: String,
    pub version: String,
    pub status: Status,
    /// To record once it is written.
    pub events: Vec<Event>,
    /// It is not worth waiting longer than this for a turn to write.
    pub stale_at: Moment,
    /// It only moves an expiry or a count that no holder goes by.
    pub is_routine: bool,
    old: Status,
    change: Change,
    running_out: Vec<Holding>,
}

impl Report {
    pub fn patch(&self) -> Value {
        let mut status = json!(self.status);
        for field in json!(self.old).as_object().into_iter().flat_map(|fields| fields.keys()) {
            status[field] = status[field].take();
        }
        json!({"metadata": {"uid": self.uid, "resourceVersion": self.version}, "status": status})
    }
}

#[derive(Debug, Default)]
pub struct Reports {
    buckets: [Bucket; 3],
    backoff: Backoff,
    /// Grants that were released since the last write. Any other that leaves the status has expired.
    pub released: Vec<Token>,
    /// Grants that have left the status, and whose end is still waited for.
    running_out: Vec<Holding>,
}

impl Reports {
    pub fn next(&mut self, lock: &Lock, picture: &Picture, now: Now, alarm: &mut Alarm) -> Option<Report> {
        let status = status(lock, picture, now);
        let change = Change::between(&lock.status, &status)?;
        let (spacing, burst) = change.spacing_and_burst();
        alarm.is_due(self.buckets[change as usize].free_at(spacing, burst).max(self.backoff.retry_at)).then(|| Report {
            uid: lock.uid.clone(),
            version: lock.version.clone(),
            events: self.events(lock, picture),
            status,
            stale_at: alarm.next,
            is_routine: change != Change::State && lock.spec.holder.is_none(),
            old: lock.status.clone(),
            running_out: self.former(lock).filter(|it| self.runs_out(it, picture)).cloned().collect(),
            change,
        })
    }

    pub fn written(&mut self, report: &Report, now: Moment) {
        // Any write carries the latest number of waiters.
        for change in [report.change, Change::Waiting].into_iter().skip((report.change == Change::Waiting).into()) {
            let (spacing, burst) = change.spacing_and_burst();
            if self.buckets[change as usize].free_at(spacing, burst) <= now {
                self.buckets[change as usize].take(spacing, now);
            }
        }
        self.backoff = Backoff::default();
        self.released.clear();
        self.running_out.clone_from(&report.running_out);
    }

    pub fn failed(&mut self, now: Moment) {
        self.backoff.fail(SLOWEST_RETRY, now);
        self.released.drain(..self.released.len().saturating_sub(MOST_PERMITS as usize));
    }

    fn former<'a>(&'a self, lock: &'a Lock) -> impl Iterator<Item = &'a Holding> {
        lock.status.holdings().chain(&self.running_out)
    }

    fn was_released(&self, holding: &Holding) -> bool {
        holding.token().is_some_and(|token| self.released.contains(&token))
    }

    fn runs_out(&self, holding: &Holding, picture: &Picture) -> bool {
        picture.held.reason == Reason::WaitingForExpiry && !self.was_released(holding)
    }

    fn events(&self, lock: &Lock, picture: &Picture) -> Vec<Event> {
        let is_in = |holding: &Holding, others: &[&Holding]| others.iter().any(|it| it.token() == holding.token());
        let (old, new): (Vec<_>, Vec<_>) = (self.former(lock).collect(), picture.holdings.iter().collect());
        let grant =
            |holding: &Holding| format!("{} with token {}", holding.name(), holding.token().unwrap_or(Token(0)));
        let granted = new.iter().filter(|it| !is_in(it, &old));
        let granted: Vec<_> = granted.map(|it| Event::normal("Granted", format!("Granted to {}", grant(it)))).collect();
        let is_request = lock.spec.mode == Mode::Request;
        let ended = old.iter().filter(|it| !is_in(it, &new) && !self.runs_out(it, picture));
        let ended =
            ended.filter(|_| !is_request || granted.is_empty()).map(|it| match is_request || self.was_released(it) {
                true => Event::normal("Released", format!("No longer held by {}", grant(it))),
                false => Event::normal("Expired", format!("The grant to {} ran out", grant(it))),
            });
        let mut events: Vec<_> = ended.collect();
        events.extend(granted);
        let is_news = |verdict: &&Verdict| {
            verdict.reason.is_warning()
                && lock.status.conditions.iter().all(|it| it.reason != verdict.reason.to_string())
        };
        events.extend([&picture.ready, &picture.held].into_iter().find(is_news).map(|verdict| Event {
            reason: verdict.reason.to_string(),
            note: verdict.message.clone(),
            warning: true,
        }));
        events
    }
}

fn status(lock: &Lock, picture: &Picture, now: Now) -> Status {
    let old = &lock.status;
    let condition = |kind: &str, verdict: &Verdict| {
        let status = if matches!(verdict.reason, Reason::Serving | Reason::Granted) { "True" } else { "False" };
        let since = old.condition(kind).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        Condition {
            kind: kind.into(),
            status: status.into(),
            reason: verdict.reason.to_string(),
            message: verdict.message.clone(),
            observed_generation: lock.generation,
            last_transition_time: since.unwrap_or_else(|| whole_second(now.wall)),
        }
    };
    let new_grants = picture.holdings.iter().filter(|new| old.holdings().all(|old| old.token() != new.token())).count();
    let (holder, holders) = match lock.permits() {
        1 => (picture.holdings.first().cloned().unwrap_or_default(), Vec::new()),
        _ => (Holding::default(), picture.holdings.clone()),
    };
    Status {
        observed_generation: lock.generation,
        holder,
        holders,
        transitions: Some(old.transitions.unwrap_or_default().saturating_add(new_grants as i64)),
        waiting: Some(picture.waiting as i64),
        next_grant_at: picture.next_grant.map(|moment| whole_second(now.wall_at(moment + Duration::from_secs(1)))),
        conditions: vec![condition(READY, &picture.ready), condition(HELD, &picture.held)],
    }
}
