//! The little that Holdfast keeps of a pod, and what it proves.

use std::sync::Arc;
use std::time::Duration;

use crate::grant::{GrantNote, Moment};
use crate::resource::{Eligibility, GRANT_PREFIX, HELD_PREFIX, Labels};

/// A container that keeps ending within this many seconds is in a crash loop.
const SHORT_RUN: i64 = 60;

/// Times are Unix seconds; those of containers are by the node's clock.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: Arc<str>,
    pub uid: Box<str>,
    pub version: Box<str>,
    pub node: Arc<str>,
    pub created: i64,
    pub labels: Labels,
    /// The grant annotations, with their full names.
    pub grants: Vec<(String, String)>,
    pub priority: i8,
    pub cost: Cost,
    pub terminating: bool,
    /// If it is terminating: its grace period, and when this replica first saw that.
    pub grace: (Duration, Moment),
    pub ready: bool,
    pub phase: Phase,
    pub containers: Box<[Container]>,
}

/// Who set the pod's deletion cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cost {
    #[default]
    Unset,
    Holdfast,
    User,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    /// Succeeded or Failed, as reported by the kubelet.
    Ended,
    /// Failed, by the word of someone who cannot see the containers.
    WrittenOff,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub name: Box<str>,
    /// Not an init, sidecar or ephemeral container.
    pub regular: bool,
    pub state: State,
    pub restarts: u32,
    /// The start and the end of the latest run whose end the kubelet saw.
    pub last_run: Option<(i64, i64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Waiting,
    BackingOff,
    Running {
        since: i64,
    },
    Terminated,
    /// The kubelet lost track of it.
    Unknown,
}

impl Container {
    fn runs(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    /// The kubelet rounds times down, so this errs towards no.
    fn ended_after(&self, millis: u64) -> bool {
        let is_later = |second: i64| i128::from(second) * 1000 > i128::from(millis);
        // After the clock was set back, the process may be in the present run.
        self.last_run.is_some_and(|(_, end)| is_later(end))
            && !matches!(self.state, State::Running { since } if !is_later(since))
    }
}

impl Pod {
    pub fn grant_text(&self, lock: &str) -> Option<&str> {
        self.grants.iter().find(|(name, _)| name.strip_prefix(GRANT_PREFIX) == Some(lock)).map(|(_, text)| &**text)
    }

    /// The pod's grant of `lock`, expired or not. One that was written for another pod is none.
    pub fn note(&self, lock: &str) -> Option<GrantNote> {
        self.grant_text(lock)?.parse().ok().filter(|note: &GrantNote| *note.pod == *self.name)
    }

    /// The locks whose holder label it has.
    pub fn labelled_for(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().filter_map(|(key, _)| key.strip_prefix(HELD_PREFIX))
    }

    /// The locks that have left a label or an annotation on it.
    pub fn marked_for(&self) -> impl Iterator<Item = &str> {
        self.labelled_for().chain(self.grants.iter().filter_map(|(name, _)| name.strip_prefix(GRANT_PREFIX)))
    }

    /// Why it is not eligible, in words that follow "it is".
    pub fn obstacle(&self, eligibility: Eligibility) -> Option<&'static str> {
        let obstacles = [
            (self.terminating, "terminating"),
            (self.phase == Phase::Pending, "pending"),
            (self.phase != Phase::Running, "over"),
            (self.containers.iter().any(|it| it.regular && !it.runs()), "waiting for a container to run"),
            (!self.ready && eligibility == Eligibility::Ready, "not Ready"),
        ];
        obstacles.into_iter().find_map(|(applies, why)| applies.then_some(why))
    }

    pub fn is_eligible(&self, eligibility: Eligibility) -> bool {
        self.obstacle(eligibility).is_none()
    }

    /// Greater goes first. The newest pod is the one that a rollout will not replace.
    pub fn rank(&self) -> (i8, i64, &str) {
        (self.priority, self.created, &self.name)
    }

    /// One that is stuck past its grace period no longer counts, or it would keep the lock for ever.
    pub fn is_draining(&self, now: Moment) -> bool {
        self.terminating && now <= self.grace.1 + self.grace.0 && self.containers.iter().any(Container::runs)
    }

    /// Also between two crashes, when it may look healthy.
    pub fn is_crash_looping(&self, node_second: i64) -> bool {
        self.containers.iter().any(|container| match (container.state, container.last_run) {
            (State::BackingOff, _) => true,
            (State::Running { since }, Some((start, end))) => {
                container.restarts >= 2 && end - start < SHORT_RUN && node_second - since < SHORT_RUN
            }
            _ => false,
        })
    }

    /// Proof that nothing in the pod runs, or ever will again.
    pub fn is_dead(&self) -> bool {
        self.phase == Phase::Ended && !self.containers.iter().any(|it| it.runs() || it.state == State::Unknown)
    }

    /// Proof that a process is gone which was running at `millis`, in the named container or else in any.
    pub fn has_outlived(&self, container: Option<&str>, millis: u64) -> bool {
        match container {
            Some(name) => self.containers.iter().any(|it| *it.name == *name && it.ended_after(millis)),
            None => {
                let over = |it: &Container| it.ended_after(millis) || (!it.regular && it.state == State::Terminated);
                self.containers.iter().any(|it| it.regular) && self.containers.iter().all(over)
            }
        }
    }
}
