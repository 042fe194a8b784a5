//! Keeps this replica's leases in the shared ledger, and its copy of that fresh.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::oneshot;

use super::api::{Failure, PATIENCE, RETRY, store, within};
use super::replica::Replica;
use super::world::Ledger;
use crate::grant::Moment;

const FIELD: &str = "ledger.json";
const REFRESH: Duration = Duration::from_secs(600);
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
    let mut after_loss = true;
    loop {
        if after_loss || discoveries.has_changed().unwrap_or_default() {
            replica.store.survey().await;
            after_loss = true;
            discoveries.mark_unchanged();
        }
        let began = Moment::now();
        let ledger = reconcile(&replica).await.inspect_err(|error| tracing::error!(%error, "cannot keep the ledger"));
        let failed = ledger.is_err();
        replica.change_ledger(ledger.map_err(|failure| failure.message), began);
        drop(tried.take());
        if failed {
            tokio::time::sleep(RETRY).await;
            continue;
        }
        if std::mem::take(&mut after_loss) {
            replica.doubt_redis();
        }
        tokio::select! {
            Ok(()) = discoveries.changed() => after_loss = true,
            () = replica.entry_wanted.notified() => {}
            () = tokio::time::sleep(REFRESH) => {}
        }
    }
}

/// Gives the stored ledger, once that has this replica's leases.
async fn reconcile(replica: &Replica) -> Result<Ledger, Failure> {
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
        if ledger == stored {
            return Ok(ledger);
        }
        data.insert(FIELD.into(), serde_json::to_string(&ledger).expect("its keys are text"));
        let written = store(&api, &name, map).await;
        replica.metrics.wrote("ledger", &written);
        match written {
            Err(failure) if failure.is_outdated() && conflicts < CONFLICTS => conflicts += 1,
            written => return written.map(|_| ledger),
        }
    }
}
