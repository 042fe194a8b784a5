//! Prometheus metrics.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::api::Failure;
use super::world::{Lock, World};
use crate::grant::Moment;
use crate::resource::{Mode, Reason};

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct Answer {
    verb: &'static str,
    code: u16,
}

pub struct Metrics {
    registry: Registry,
    pub redis_up: Gauge,
    pub lapsed: Counter,
    pub waiters: Gauge,
    redis_calls: Histogram,
    grants: Family<Labels<1>, Counter>,
    renewals: Family<Labels<1>, Counter>,
    writes: Family<Labels<2>, Counter>,
    requests: Family<Answer, Counter>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Whether a lock that should have a holder has none. `None` for a Request lock that may well be idle.
fn is_vacant(lock: &Lock) -> Option<bool> {
    let by_choice = [Reason::Granted, Reason::HeldElsewhere, Reason::Suspended, Reason::MaxHoldReached];
    let vacant = by_choice.iter().all(|reason| lock.status.state() != reason.to_string());
    match lock.spec.mode {
        Mode::Elect => Some(vacant),
        Mode::Request => (vacant && lock.status.waiting > Some(0)).then_some(true),
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("holdfast");
        let redis_calls = Histogram::new(exponential_buckets(0.000_25, 2.0, 14));
        registry.register(
            "redis_call_duration_seconds",
            "The reconciler's and the probe's calls to Redis",
            redis_calls.clone(),
        );
        let metrics = Self {
            redis_up: add(&mut registry, "redis_up", "Whether the last probe of Redis succeeded"),
            lapsed: add(&mut registry, "grants_lapsed", "Elect grants that ran out unplanned"),
            waiters: add(&mut registry, "request_waiters", "Acquires that are under way"),
            grants: add(&mut registry, "grants", "Grants"),
            renewals: add(&mut registry, "renewals", "Renewals"),
            writes: add(&mut registry, "api_writes", "Writes to the API server"),
            requests: add(&mut registry, "requests", "Answers of the Request API"),
            redis_calls,
            registry,
        };
        // A counter that starts above zero hides its first increase.
        for mode in [Mode::Elect, Mode::Request] {
            [&metrics.grants, &metrics.renewals]
                .into_iter()
                .for_each(|it| _ = it.get_or_create(&[("mode", mode.name())]));
        }
        metrics
    }

    pub async fn time<T>(&self, redis_call: impl Future<Output = T>) -> T {
        let start = Moment::now();
        let reply = redis_call.await;
        self.redis_calls.observe(Moment::now().since(start).as_secs_f64());
        reply
    }

    pub fn granted(&self, mode: Mode) {
        self.grants.get_or_create(&[("mode", mode.name())]).inc();
    }

    pub fn renewed(&self, mode: Mode) {
        self.renewals.get_or_create(&[("mode", mode.name())]).inc();
    }

    pub fn wrote<T>(&self, kind: &'static str, result: &Result<T, Failure>) {
        let result =
            result.as_ref().map_or_else(|error| if error.is_outdated() { "outdated" } else { "error" }, |_| "ok");
        self.writes.get_or_create(&[("kind", kind), ("result", result)]).inc();
    }

    pub fn answered(&self, verb: &'static str, code: u16) {
        self.requests.get_or_create(&Answer { verb, code }).inc();
        match (verb, code) {
            ("acquire", 200) => self.granted(Mode::Request),
            ("renew", 200) => self.renewed(Mode::Request),
            _ => {}
        }
    }

    /// Only the reconciler gives its world, so that no lock is counted twice.
    pub fn render(&self, reconciled: Option<&World>) -> Result<String, std::fmt::Error> {
        type ByText = Family<[(&'static str, String); 2], Gauge>;
        let mut now = Registry::with_prefix("holdfast");
        add::<Gauge>(&mut now, "reconciler", "Whether this replica reconciles").set(reconciled.is_some().into());
        let locks: ByText = add(&mut now, "locks", "Locks, by the reason of their condition Held");
        let vacant: ByText = add(&mut now, "lock_vacant", "Whether a lock that should have a holder has none");
        for namespace in reconciled.into_iter().flat_map(World::namespaces) {
            for (name, lock) in namespace.locks() {
                // The encoder escapes nothing, and only the operator's own words are sure to need none.
                let reason = lock.status.state().replace(|c: char| !c.is_ascii_alphabetic(), "");
                locks.get_or_create(&[("mode", lock.spec.mode.name().into()), ("reason", reason)]).inc();
                if let Some(is_vacant) = is_vacant(lock) {
                    let labels = [("lock_namespace", namespace.name.to_string()), ("lock", name.to_string())];
                    vacant.get_or_create(&labels).set(is_vacant.into());
                }
            }
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode_registry(&mut text, &now)?;
        encode_eof(&mut text).map(|()| text)
    }
}
