//! The grant annotation and the holder label: what to change on which pod.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::alarm::Alarm;
use super::scene::Claimant;
use crate::grant::{Bucket, GrantNote, Moment, Token};
use crate::operator::world::{Cost, Namespace, Pod};
use crate::resource::{DELETION_COST, GRANT_PREFIX, HELD_PREFIX, HOLDER_COST};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(8);

/// After a burst, one pod is written to this often. Or two reconcilers that disagree would flood the API server.
const WRITE_SPACING: Duration = Duration::from_secs(1);
const WRITE_BURST: u32 = 8;

/// A pod that has the lock.
#[derive(Clone, Debug)]
pub struct Bearer {
    pub claimant: Claimant,
    /// The token and the expiry to tell it.
    pub grant: Option<(Token, i64)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Keep,
    Set(GrantNote),
    Remove,
}

/// A write to a pod, valid only for the version that it was decided on.
#[derive(Clone, Debug)]
pub struct Mark {
    pub pod: Arc<Pod>,
    pub note: Note,
    pub label: bool,
}

impl Mark {
    pub fn patch(&self, lock: &str) -> Value {
        let mut annotations = json!({});
        match &self.note {
            Note::Keep => {}
            Note::Set(note) => annotations[format!("{GRANT_PREFIX}{lock}")] = note.to_string().into(),
            Note::Remove => annotations[format!("{GRANT_PREFIX}{lock}")] = Value::Null,
        }
        match (self.pod.cost, self.label || self.pod.labelled_for().any(|other| other != lock)) {
            (Cost::Unset, true) => annotations[DELETION_COST] = HOLDER_COST.into(),
            (Cost::Holdfast, false) => annotations[DELETION_COST] = Value::Null,
            _ => {}
        }
        json!({"metadata": {
            "uid": self.pod.uid,
            "resourceVersion": self.pod.version,
            "labels": {format!("{HELD_PREFIX}{lock}"): self.label.then_some("true")},
            "annotations": annotations,
        }})
    }
}

/// Spaces the tries of something that keeps failing.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
    pub retry_at: Moment,
}

impl Backoff {
    pub fn fail(&mut self, slowest: Duration, now: Moment) {
        self.retry_at = now + (FIRST_RETRY * (1 << self.failures.min(8))).min(slowest);
        self.failures += 1;
    }
}

#[derive(Debug)]
struct Failure {
    claimant: Claimant,
    why: String,
    backoff: Backoff,
}

#[derive(Debug, Default)]
pub struct Marks {
    failures: Vec<Failure>,
    /// The pods that were written to lately, each in the version that was last decided on.
    written: Vec<(Arc<Pod>, Bucket)>,
}

impl Marks {
    /// `keep_until`: when to take the marks off a pod that is no bearer.
    pub fn next(
        &mut self,
        (namespace, lock): (&Namespace, &str),
        bearers: &[Bearer],
        keep_until: impl Fn(&Pod) -> Moment,
        alarm: &mut Alarm,
    ) -> Option<Mark> {
        let has_label = |pod: &Pod| pod.labelled_for().any(|name| name == lock);
        let former = namespace.members(lock).filter(|pod| {
            pod.marked_for().any(|name| name == lock) && bearers.iter().all(|it| it.claimant.uid != pod.uid)
        });
        let former: Vec<_> = former.filter(|pod| alarm.is_due(keep_until(pod))).collect();
        // The label comes off the old pod before it goes on the new.
        let label_is_free = !former.iter().any(|pod| has_label(pod));
        let mut wanted: Vec<Mark> =
            former.into_iter().map(|pod| Mark { pod: pod.clone(), note: Note::Remove, label: false }).collect();
        for Bearer { claimant, grant } in bearers {
            let Some(pod) = namespace.same_pod(&claimant.name, &claimant.uid) else { continue };
            let told = pod.note(lock);
            // Never a lower token: another reconciler may have given this pod a new grant.
            let news = grant.filter(|grant| told.is_none_or(|it| (it.token, it.expiry) < *grant));
            let note = news.map(|(token, expiry)| GrantNote { pod: pod.name.to_string(), token, expiry });
            let label = label_is_free || has_label(pod);
            if note.is_some() || label != has_label(pod) {
                wanted.push(Mark { pod: pod.clone(), note: note.map_or(Note::Keep, Note::Set), label });
            }
        }
        self.failures.retain(|failure| wanted.iter().any(|mark| mark.pod.uid == failure.claimant.uid));
        self.written.retain(|(_, bucket)| alarm.now < bucket.free_at(WRITE_SPACING, 1));
        wanted.into_iter().find(|mark| {
            let failure = self.failures.iter().find(|failure| failure.claimant.uid == mark.pod.uid);
            failure.is_none_or(|failure| alarm.is_due(failure.backoff.retry_at)) && self.take_turn(&mark.pod, alarm)
        })
    }

    /// A write that is decided on again, for the same version, keeps its turn.
    fn take_turn(&mut self, pod: &Arc<Pod>, alarm: &mut Alarm) -> bool {
        match self.written.iter_mut().find(|(last, _)| last.uid == pod.uid) {
            Some((last, _)) if last.version == pod.version => {}
            Some((_, bucket)) if !alarm.is_due(bucket.free_at(WRITE_SPACING, WRITE_BURST)) => return false,
            Some((last, bucket)) => {
                bucket.take(WRITE_SPACING, alarm.now);
                *last = pod.clone();
            }
            None => self.written.push_mut((pod.clone(), Bucket::default())).1.take(WRITE_SPACING, alarm.now),
        }
        true
    }

    pub fn failed(&mut self, pod: &Pod, why: String, now: Moment) {
        let known = self.failures.extract_if(.., |failure| failure.claimant.uid == pod.uid).next();
        let mut backoff = known.map(|failure| failure.backoff).unwrap_or_default();
        backoff.fail(SLOWEST_RETRY, now);
        self.failures.push(Failure { claimant: Claimant::pod(pod), why, backoff });
    }

    /// Why the last write to this pod failed.
    pub fn refusal(&self, claimant: &Claimant) -> Option<&str> {
        self.failures.iter().find(|failure| failure.claimant == *claimant).map(|failure| failure.why.as_str())
    }
}
