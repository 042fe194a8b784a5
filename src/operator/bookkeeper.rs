//! Keeps this replica's leases in the shared ledger, and its copy of that fresh.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::oneshot;

use super::api::{Failure, PATIENCE, RETRY, store, within};
use super::replica::Replica;
use super::world::{Ledger, Reading};
use crate::grant::Moment;

const FIELD: &str = "ledger.json";
const REFRESH: Duration = Duration::from_secs(600);
/// While locks keep coming, one write enters all those of this time.
const GATHERING: Duration = Duration::from_millis(50);
/// Each conflict means that another replica has written, most often the very same entries.
const CONFLICTS: usize = 5;

pub fn ledger_name(operator: &str) -> String {
    format!("{operator}-ledger")
}

/// Returns after the first try.
pub async fn start(replica: &Arc<Replica>) {
    let (tried, first_try) = oneshot::channel();
    tokio::spawn(keep(replica.clone(), tried));
    _ = first_try.await;
}

async fn keep(replica: Arc<Replica>, tried: oneshot::Sender<()>) {
    let (mut tried, mut discoveries) = (Some(tried), replica.store.discoveries());
    let (mut after_loss, mut next_survey) = (false, Moment::BOOT);
    discoveries.mark_changed();
    loop {
        if discoveries.has_changed().unwrap_or_default() {
            // A Redis that evicts loses data all the time.
            next_survey.reached().await;
            replica.store.survey().await;
            discoveries.mark_unchanged();
            (after_loss, next_survey) = (true, Moment::now() + RETRY);
        }
        let (began, mut stored) = (Moment::now(), None);
        let failure = reconcile(&replica, &mut stored).await.err();
        let (was_read, failed) = (stored.is_some(), failure.is_some());
        failure.iter().for_each(|error| tracing::error!(%error, "cannot keep the ledger"));
        replica.change_ledger(Reading { stored, failure: failure.map(|it| it.message), began });
        drop(tried.take());
        if was_read && std::mem::take(&mut after_loss) {
            replica.doubt_redis();
        }
        // A lock that came meanwhile may have been covered by the former copy alone.
        if failed || replica.world().lacks_entries(Moment::now()) {
            tokio::time::sleep(if failed { RETRY } else { GATHERING }).await;
            continue;
        }
        tokio::select! {
            Ok(()) = discoveries.changed() => discoveries.mark_changed(),
            () = replica.entry_wanted.notified() => {}
            () = tokio::time::sleep(REFRESH) => {}
        }
    }
}

/// Enters this replica's leases. Even if that fails, `known` gets what the ledger was last known to be.
async fn reconcile(replica: &Replica, known: &mut Option<Ledger>) -> Result<(), Failure> {
    let (api, name) =
        (replica.api::<ConfigMap>(Some(&replica.settings.namespace)), ledger_name(&replica.settings.name));
    let mut conflicts = 0;
    loop {
        let mut map = within(PATIENCE, api.get_opt(&name)).await?.unwrap_or_default();
        let data = map.data.get_or_insert_default();
        let stored = data.get(FIELD).map_or(Ok(Ledger::default()), |text| serde_json::from_str(text));
        let stored = stored
            .map_err(|error| Failure { code: 0, message: format!("the ConfigMap {name} is unreadable: {error}") })?;
        let ledger = replica.world().amend_ledger(&stored, Moment::now());
        if ledger == *known.insert(stored) {
            return Ok(());
        }
        data.insert(FIELD.into(), serde_json::to_string(&ledger).expect("its keys are text"));
        let written = store(&api, &name, map).await;
        replica.metrics.wrote("ledger", &written);
        match written {
            Err(failure) if failure.is_outdated() && conflicts < CONFLICTS => conflicts += 1,
            written => return written.map(|_| *known = Some(ledger)),
        }
    }
}
