//! A `DistributedLock` with its text fields read.

use std::time::Duration;

use super::{Beat, Now};
use crate::grant::{Lease, Moment, Result, parse_duration};
use crate::resource::{DistributedLock, FINISHED, HANDOVER, HEARTBEAT, HandoverWish, MOST_PERMITS, Spec, Status};

#[derive(Clone, Debug)]
pub struct Lock {
    pub uid: String,
    pub version: String,
    pub generation: i64,
    pub spec: Spec,
    pub status: Status,
    /// The lease and the longest hold.
    pub times: Result<(Duration, Option<Duration>)>,
    /// With the moment when it was first seen.
    pub handover: Option<(HandoverWish, Moment)>,
    pub pulse: Pulse,
}

/// What keeps a lock with `spec.holder` renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulse {
    /// That the resource exists.
    Existence,
    Heartbeat(Beat),
    Finished,
    Unreadable,
}

impl Lock {
    pub fn read(resource: DistributedLock, previous: Option<&Self>, now: Now) -> Self {
        let DistributedLock { metadata, spec, status } = resource;
        let (uid, annotations) = (metadata.uid.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let previous = previous.filter(|previous| previous.uid == uid);
        let handover = annotations.get(HANDOVER).and_then(|text| HandoverWish::parse(text)).map(|wish| {
            let known = previous.and_then(|previous| previous.handover.clone()).filter(|(known, _)| *known == wish);
            known.unwrap_or((wish, now.moment))
        });
        let last_beat = previous.and_then(|it| if let Pulse::Heartbeat(beat) = it.pulse { Some(beat) } else { None });
        let pulse = match annotations.get(HEARTBEAT).map(|text| text.trim()) {
            None => Pulse::Existence,
            Some(FINISHED) => Pulse::Finished,
            Some(text) => {
                text.parse().map_or(Pulse::Unreadable, |at| Pulse::Heartbeat(Beat::after(last_beat, at, now)))
            }
        };
        let times = spec
            .lease_duration
            .parse::<Lease>()
            .and_then(|lease| Ok((lease.get(), spec.max_hold_duration.as_deref().map(parse_duration).transpose()?)));
        let (version, generation) = (metadata.resource_version.unwrap_or_default(), metadata.generation.unwrap_or(0));
        Self { uid, version, generation, spec, status: status.unwrap_or_default(), times, handover, pulse }
    }

    pub fn lease(&self) -> Duration {
        self.times.as_ref().map_or(Duration::ZERO, |(lease, _)| *lease)
    }

    pub fn is_suspended(&self) -> bool {
        self.spec.suspend == Some(true)
    }

    pub fn permits(&self) -> u32 {
        self.spec.permits.unwrap_or(1).clamp(1, MOST_PERMITS)
    }
}
