//! Locks as text for people.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;

use crate::grant::show_duration;
use crate::operator::world::{FRESH, Pod};
use crate::resource::{DistributedLock, HELD, Holding, Mode, READY, Status};

const RECENT_EVENTS: usize = 8;

/// `None` if `to` is the earlier.
fn span(from: Timestamp, to: Timestamp) -> Option<String> {
    let span = Duration::try_from(to.duration_since(from)).ok()?;
    Some(show_duration(Duration::from_secs(span.as_secs())))
}

fn time_left(holding: &Holding, now: Timestamp) -> Option<String> {
    holding.expires_at.as_ref().map(|end| span(now, end.0).unwrap_or_else(|| "expired".into()))
}

/// A holder's name is a user's text, which must not drive the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Its columns only ever widen, so that the rows of a watch line up.
pub struct Table {
    widths: [usize; 7],
    with_namespace: bool,
}

impl Table {
    pub fn new(with_namespace: bool) -> Self {
        Self { widths: [0; 7], with_namespace }
    }

    fn cells(lock: &DistributedLock, now: Timestamp) -> [String; 7] {
        let none = Status::default();
        let status = lock.status.as_ref().unwrap_or(&none);
        let holders: Vec<_> = status.holdings().map(Holding::name).collect();
        let left = status.holdings().min_by_key(|it| it.expires_at.clone()).and_then(|it| time_left(it, now));
        let waiting = status.waiting.map(|count| count.to_string());
        let (namespace, mode) = (lock.namespace().unwrap_or_default(), lock.spec.mode.name().into());
        [
            namespace,
            lock.name_any(),
            mode,
            status.state().into(),
            holders.join(","),
            left.unwrap_or_default(),
            waiting.unwrap_or_default(),
        ]
        .map(|cell| if cell.is_empty() { "-".into() } else { plain(&cell) })
    }

    fn lines(&mut self, rows: &[[String; 7]]) -> String {
        for row in rows {
            self.widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        let mut text = String::new();
        for row in rows {
            for (cell, width) in row.iter().zip(self.widths).skip((!self.with_namespace).into()) {
                _ = write!(text, "{cell:width$}   ");
            }
            text.truncate(text.trim_end().len());
            text.push('\n');
        }
        text
    }

    pub fn with_heading(&mut self, locks: &[DistributedLock], now: Timestamp) -> String {
        let heading = ["NAMESPACE", "NAME", "MODE", "STATE", "HOLDER", "LEFT", "WAITING"].map(String::from);
        self.lines(&[heading].into_iter().chain(locks.iter().map(|lock| Self::cells(lock, now))).collect::<Vec<_>>())
    }

    pub fn row(&mut self, lock: &DistributedLock, now: Timestamp) -> String {
        self.lines(&[Self::cells(lock, now)])
    }
}

pub struct Details<'a> {
    pub lock: &'a DistributedLock,
    /// Those that it selects, or why they cannot be read.
    pub pods: Result<Vec<Pod>, String>,
    pub events: Vec<Event>,
    /// By node.
    pub heartbeats: HashMap<String, Timestamp>,
    pub now: Timestamp,
}

fn field(f: &mut fmt::Formatter<'_>, label: &str, lines: impl IntoIterator<Item = String>) -> fmt::Result {
    let labels = [format!("{label}:")].into_iter().chain(std::iter::repeat(String::new()));
    labels.zip(lines).try_for_each(|(label, line)| writeln!(f, "{label:13}{}", plain(&line)))
}

impl Details<'_> {
    fn holder(&self, holding: &Holding) -> String {
        let mut line =
            format!("{} in this cluster, token {}", holding.name(), holding.fencing_token.unwrap_or_default());
        line.extend(
            holding.acquired_at.as_ref().and_then(|since| span(since.0, self.now)).map(|it| format!(", held for {it}")),
        );
        line.extend(time_left(holding, self.now).map(|left| format!(", time left: {left}")));
        line
    }

    fn obstacle(&self, pod: &Pod) -> Option<String> {
        let silent = self.heartbeats.get(&*pod.node).filter(|at| self.now.duration_since(**at).unsigned_abs() > FRESH);
        let silent = silent.map(|at| format!("on node {}, whose last heartbeat is stamped {at:.0}", pod.node));
        let is_elect = self.lock.spec.mode == Mode::Elect;
        pod.obstacle(self.lock.spec.eligibility).filter(|_| is_elect || pod.terminating).map(Into::into).or(silent)
    }

    fn others(&self, f: &mut fmt::Formatter<'_>, status: &Status) -> fmt::Result {
        let is_elect = self.lock.spec.mode == Mode::Elect;
        if !is_elect {
            field(f, "Queue", [format!("{} waiting", status.waiting.unwrap_or_default())])?;
        }
        let mut pods: Vec<_> = match &self.pods {
            Ok(pods) => pods
                .iter()
                .filter(|pod| status.holdings().all(|it| it.holder_uid.as_deref() != Some(&pod.uid)))
                .collect(),
            Err(error) => return field(f, "Pods", [error.clone()]),
        };
        pods.sort_by_key(|pod| Reverse(pod.rank()));
        let able = pods.iter().filter(|pod| self.obstacle(pod).is_none()).map(|pod| match pod.priority {
            0 => pod.name.to_string(),
            priority => format!("{} (priority {priority})", pod.name),
        });
        field(f, if is_elect { "Queue" } else { "May ask" }, able)?;
        field(f, "Ineligible", pods.iter().filter_map(|pod| Some(format!("{} is {}", pod.name, self.obstacle(pod)?))))
    }

    fn recent(&self) -> impl Iterator<Item = String> {
        let mut events: Vec<_> =
            self.events.iter().filter_map(|event| Some((event.event_time.as_ref()?.0, event))).collect();
        events.sort_by_key(|(time, _)| Reverse(*time));
        events.into_iter().take(RECENT_EVENTS).map(|(time, event)| {
            let age = span(time, self.now).unwrap_or_else(|| "0s".into());
            format!("{age} ago: {}", event.message.as_deref().unwrap_or_default())
        })
    }
}

impl fmt::Display for Details<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (spec, status) = (&self.lock.spec, self.lock.status.clone().unwrap_or_default());
        let (namespace, name) = (self.lock.namespace().unwrap_or_default(), self.lock.name_any());
        let mut title = format!("{namespace}/{name}, {} mode, lease {}", spec.mode.name(), spec.lease_duration);
        title.extend(spec.permits.map(|count| format!(", {count} permits")));
        title.extend(spec.key.iter().chain(&spec.lock_ref).map(|shared| format!(", contends for {shared}")));
        field(f, "Lock", [title])?;
        let (held, ready) = (status.condition(HELD), status.condition(READY));
        let unready =
            ready.filter(|ready| ready.status != "True" && held.is_none_or(|held| held.reason != ready.reason));
        let behind = Some(status.observed_generation) != self.lock.metadata.generation;
        let behind = behind.then(|| "No operator has seen this spec yet. If that lasts, run `holdfast doctor`.".into());
        field(
            f,
            "State",
            held.into_iter().chain(unready).map(|it| format!("{}: {}", it.reason, it.message)).chain(behind),
        )?;
        field(f, "Holder", status.holdings().map(|holding| self.holder(holding)))?;
        field(
            f,
            "Next grant",
            status.next_grant_at.iter().filter_map(|at| span(self.now, at.0)).map(|left| format!("in {left}")),
        )?;
        self.others(f, &status)?;
        field(f, "Recent", self.recent())
    }
}
