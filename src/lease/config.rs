use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;

use super::RedisUrl;
use crate::grant::{Error, Lease, Result};

/// A password, read anew for each connection so that it can rotate.
#[derive(Clone)]
pub enum Password {
    /// The password itself.
    Text(String),
    /// A file that holds it.
    File(PathBuf),
    /// A channel that carries it.
    Watched(watch::Receiver<String>),
}

impl Password {
    /// Without the line end that `echo` or an editor added.
    pub(super) fn read(&self) -> Result<String> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::File(path) => std::fs::read_to_string(path).map_err(|error| unreadable(path, &error))?,
            Self::Watched(channel) => channel.borrow().clone(),
        };
        Ok(text.trim_end_matches(['\r', '\n']).into())
    }
}

pub(super) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::Refused(format!("cannot read {}: {error}", path.display()))
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// How to reach Redis, and how far to trust it.
///
/// ```
/// # #[tokio::main] async fn main() -> holdfast::Result<()> {
/// # let url = std::env::var("REDIS_URL").unwrap();
/// let mut config = holdfast::RedisConfig::new(&url)?;
/// config.lease = "10s".parse()?;
/// config.trust_new_redis = true;
/// let locks = holdfast::Locks::connect_with(config).await?;
/// assert!(locks.holder("nobody-locks-this").await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RedisConfig {
    /// The servers.
    pub url: RedisUrl,
    /// An ACL user, in place of the URL's.
    pub user: Option<String>,
    /// A password, in place of the URL's.
    pub password: Option<Password>,
    /// The Sentinels' ACL user, if not `default`.
    pub sentinel_user: Option<String>,
    /// The Sentinels' password, if not the same as Redis's.
    pub sentinel_password: Option<Password>,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The PEM files of a client certificate and of its key.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    /// The lease that the watchdog renews. 30 s by default.
    pub lease: Lease,
    /// How long to grant nothing after Redis may have lost its data, and so also the longest that a holder works on
    /// without reaching Redis. Every client of a key must use the same. 30 s by default.
    pub recovery_wait: Lease,
    /// A Cluster's `cluster-node-timeout`, for servers that refuse `CONFIG GET`. 15 s by default.
    pub cluster_node_timeout: Duration,
    /// Skips the wait for a Redis never seen before. For development: a new client cannot tell that from a flush.
    pub trust_new_redis: bool,
    /// Draws tokens from the counter of Redisson's `RFencedLock` too, at the price of one lasting key for each lock.
    pub shared_counter: bool,
}

impl RedisConfig {
    /// The defaults, for a [`RedisUrl`].
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self {
            url: url.parse()?,
            user: None,
            password: None,
            sentinel_user: None,
            sentinel_password: None,
            ca: None,
            client_certificate: None,
            lease: Lease::default(),
            recovery_wait: Lease::default(),
            cluster_node_timeout: Duration::from_secs(15),
            trust_new_redis: false,
            shared_counter: false,
        })
    }
}
