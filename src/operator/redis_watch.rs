//! One probe of Redis for all locks, so that none has to poll.

use std::sync::Arc;
use std::time::Duration;

use super::replica::Replica;

const INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(replica: Arc<Replica>) {
    let (mut before, mut discoveries) = (None, replica.store.discoveries());
    loop {
        let reply = replica.metrics.time(replica.store.probe()).await;
        replica.metrics.redis_up.set(reply.is_ok().into());
        let state = reply.as_ref().err().map(std::mem::discriminant);
        if (before.replace(state) != Some(state)) | discoveries.borrow_and_update().has_changed() {
            match reply {
                Err(error) => tracing::error!(%error, "cannot use Redis"),
                Ok(crate::lease::Outcome::Recovering { .. }) => {
                    tracing::warn!("Redis is new or may have lost data; new grants wait for earlier leases to end");
                }
                Ok(_) => tracing::info!("Redis answers"),
            }
            replica.doubt_redis();
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
