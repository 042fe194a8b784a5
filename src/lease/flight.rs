use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::grant::{Error, Result};

/// How long a failure answers for later callers too, so that they cannot make a tight loop of attempts.
const FAILURE_STANDS: Duration = Duration::from_millis(20);

/// One attempt at a time. All who ask meanwhile share its outcome, and it goes on when they stop waiting.
pub(super) struct Flight<T>(Mutex<Weak<watch::Sender<Option<Result<T>>>>>);

impl<T> Default for Flight<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Flight<T> {
    /// The outcome of the attempt that is under way, or else of this one.
    pub async fn join(&self, attempt: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let mut outcome = self.subscribe(attempt);
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Error::Unavailable("the runtime is shutting down".into())))
    }

    fn subscribe(
        &self,
        attempt: impl Future<Output = Result<T>> + Send + 'static,
    ) -> watch::Receiver<Option<Result<T>>> {
        let mut current = self.0.lock();
        // A success that is already over may be the very one that the caller found stale.
        if let Some(sender) = current.upgrade().filter(|sender| !matches!(*sender.borrow(), Some(Ok(_)))) {
            return sender.subscribe();
        }
        let (sender, receiver) = watch::channel(None);
        let sender = Arc::new(sender);
        *current = Arc::downgrade(&sender);
        tokio::spawn(async move {
            let outcome = attempt.await;
            let failed = outcome.is_err();
            sender.send_replace(Some(outcome));
            if failed {
                tokio::time::sleep(FAILURE_STANDS).await;
            }
        });
        receiver
    }
}
