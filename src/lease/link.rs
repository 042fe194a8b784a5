//! Connections to single servers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ErrorKind, FromRedisValue, IntoConnectionInfo,
    ProtocolVersion, PushInfo, RedisConnectionInfo, RedisError, RedisResult, ServerErrorKind, TlsCertificates,
};
use tokio::sync::mpsc::UnboundedSender;

use super::address::Address;
use super::batch::Batcher;
use super::config::unreadable;
use super::flight::Flight;
use super::{Password, RedisConfig};
use crate::grant::{Error, Result};

pub(super) const TIMEOUT: Duration = Duration::from_secs(2);

/// What it takes to open a connection.
pub(super) struct Dialer {
    config: RedisConfig,
    user: Option<String>,
    password: Option<Password>,
    db: u32,
}

/// A variable that is set to nothing names no user.
fn named(user: Option<&str>) -> Option<String> {
    user.map(str::trim).filter(|user| !user.is_empty()).map(Into::into)
}

impl Dialer {
    pub fn for_data(config: &RedisConfig) -> Self {
        let user = named(config.user.as_deref()).or_else(|| config.url.user.clone());
        let password = config.password.clone().or_else(|| config.url.password.clone().map(Password::Text));
        Self { config: config.clone(), user, password, db: config.url.db }
    }

    /// A Sentinel without a password takes any password for a named default user.
    pub fn for_sentinels(config: &RedisConfig) -> Self {
        let password = config.sentinel_password.clone().or(Self::for_data(config).password);
        let user = named(config.sentinel_user.as_deref()).or_else(|| password.as_ref().map(|_| "default".into()));
        Self { config: config.clone(), user, password, db: 0 }
    }

    /// With `pushes`, the connection is one for subscriptions.
    pub async fn dial(
        &self,
        address: &Address,
        pushes: Option<UnboundedSender<PushInfo>>,
    ) -> Result<MultiplexedConnection> {
        let mut session = RedisConnectionInfo::default().set_db(self.db.into()).set_skip_set_lib_name();
        let password = self.password.as_ref().map(Password::read).transpose()?.filter(|text| !text.is_empty());
        // Without a password the `redis` crate sends no AUTH, and a named user would act as the default one.
        if password.is_some() || self.user.is_some() {
            session = session.set_password(password.unwrap_or_default());
        }
        if let Some(user) = &self.user {
            session = session.set_username(user);
        }
        let mut options = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT))
            .set_pipeline_buffer_size(1024);
        if let Some(pushes) = pushes {
            session = session.set_protocol(ProtocolVersion::RESP3);
            options = options.set_push_sender(pushes);
        }
        let certificates = self.certificates()?;
        let connect = async {
            let Address { host, port } = address.clone();
            let target = match certificates {
                Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
                None => ConnectionAddr::Tcp(host, port),
            };
            let tcp = TcpSettings::default().set_nodelay(true);
            let info = target.into_connection_info()?.set_redis_settings(session).set_tcp_settings(tcp);
            let client = match certificates {
                Some(certificates) => Client::build_with_tls(info, certificates)?,
                None => Client::open(info)?,
            };
            client.get_multiplexed_async_connection_with_config(&options).await
        };
        connect.await.map_err(|error| self.explain(address, &error))
    }

    fn certificates(&self) -> Result<Option<TlsCertificates>> {
        if !self.config.url.tls {
            return Ok(None);
        }
        crate::use_ring();
        let read = |path: &std::path::PathBuf| std::fs::read(path).map_err(|error| unreadable(path, &error));
        let client_tls = match &self.config.client_certificate {
            Some((certificate, key)) => {
                Some(ClientTlsConfig { client_cert: read(certificate)?, client_key: read(key)? })
            }
            None => None,
        };
        Ok(Some(TlsCertificates { client_tls, root_cert: self.config.ca.as_ref().map(read).transpose()? }))
    }

    /// One line on what went wrong, and whether trying again can help.
    fn explain(&self, address: &Address, error: &RedisError) -> Error {
        let said = error.detail().map_or_else(|| error.to_string(), str::to_owned);
        match error.code() {
            _ if PASSING.iter().any(|words| said.contains(words)) => {
                Error::Unavailable(format!("Redis at {address} cannot serve now: {said}"))
            }
            _ if is_about_credentials(error) => {
                Error::Refused(format!("Redis at {address} refused the user or password; check the credentials"))
            }
            Some("MOVED" | "CROSSSLOT") => {
                Error::Refused(format!("Redis at {address} is part of a Cluster; begin its URL with redis+cluster://"))
            }
            // Redis repeats the arguments of a command that it does not know.
            Some("ERR") if said.starts_with("unknown command") => Error::Refused(format!(
                "the server at {address} does not know a command; check that its URL has the right scheme and port"
            )),
            Some("ERR" | "NOPERM" | "WRONGTYPE" | "DENIED") => {
                Error::Refused(format!("Redis at {address} refused a command: {said}"))
            }
            Some(code) => Error::Unavailable(format!("Redis at {address} cannot serve now: {code} {said}")),
            None if error.is_timeout() => {
                Error::Unavailable(format!("Redis at {address} did not answer within {TIMEOUT:?}"))
            }
            None if error.is_connection_dropped() && !error.is_connection_refusal() => {
                // A server that turns down a certificate often resets the connection before its reason is read.
                let hint = if self.config.url.tls {
                    "if it wants a client certificate, give one that it trusts"
                } else {
                    "if it takes only TLS, begin its URL with rediss"
                };
                Error::Unavailable(format!("Redis at {address} closed the connection; {hint}"))
            }
            None => Error::Unavailable(format!("cannot reach Redis at {address}: {error}")),
        }
    }
}

/// Troubles that pass, which Redis reports as it does a mistake. The last two come from inside a script on a Cluster.
const PASSING: [&str; 3] = ["max number of clients", "non local key", "cluster is down"];

fn is_about_credentials(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
        // The `redis` crate drops the code of a failed SELECT.
        || error.detail() == Some("Authentication required.")
}

/// One server, connected on demand.
pub(super) struct Node {
    pub address: Address,
    pub dialer: Arc<Dialer>,
    link: Mutex<Option<Arc<Link>>>,
    dialling: Flight<Arc<Link>>,
}

pub(super) struct Link {
    pub connection: MultiplexedConnection,
    pub batcher: Batcher,
    /// Unique in this process.
    pub id: u64,
    replies: AtomicU64,
}

impl Node {
    pub fn new(address: Address, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self { address, dialer, link: Mutex::default(), dialling: Flight::default() })
    }

    pub fn link_id(&self) -> Option<u64> {
        self.link.lock().as_ref().map(|link| link.id)
    }

    pub async fn link(self: &Arc<Self>) -> Result<Arc<Link>> {
        let current = self.link.lock().clone();
        match current {
            Some(link) => Ok(link),
            None => Box::pin(self.dialling.join(self.clone().dial())).await,
        }
    }

    async fn dial(self: Arc<Self>) -> Result<Arc<Link>> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        // Calls must keep their order, so a link that has just been made is not replaced.
        if let Some(link) = self.link.lock().clone() {
            return Ok(link);
        }
        let connection = self.dialer.dial(&self.address, None).await?;
        let (batcher, id) = (Batcher::start(connection.clone()), IDS.fetch_add(1, Ordering::Relaxed));
        let link = Arc::new(Link { connection, batcher, id, replies: AtomicU64::new(0) });
        Ok(self.link.lock().insert(link).clone())
    }

    pub async fn send<T: FromRedisValue>(&self, link: &Link, command: &Cmd) -> RedisResult<T> {
        self.exchange(link, command.query_async(&mut link.connection.clone())).await
    }

    /// Awaits a reply on `link`, and forgets the link if the failure is the link's.
    pub async fn exchange<T>(&self, link: &Link, reply: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        let replies_before = link.replies.load(Ordering::Relaxed);
        let reply = reply.await;
        let broken = match &reply {
            Ok(_) => false,
            // A link that answers others is only busy.
            Err(error) if error.is_timeout() => link.replies.load(Ordering::Relaxed) == replies_before,
            Err(error) => {
                let demoted = error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly);
                error.code().is_none() || demoted || is_about_credentials(error)
            }
        };
        if broken {
            self.link.lock().take_if(|current| current.id == link.id);
        } else if reply.is_ok() {
            link.replies.fetch_add(1, Ordering::Relaxed);
        }
        reply
    }

    /// For commands that are not about a lock.
    pub async fn query<T: FromRedisValue>(self: &Arc<Self>, command: &Cmd) -> Result<T> {
        let mut reply = self.send(&*self.link().await?, command).await;
        if reply.as_ref().is_err_and(|error| error.is_connection_dropped() && !error.is_timeout()) {
            reply = self.send(&*self.link().await?, command).await;
        }
        reply.map_err(|error| self.explain(&error))
    }

    pub fn explain(&self, error: &RedisError) -> Error {
        self.dialer.explain(&self.address, error)
    }
}

/// The servers in use, by address.
pub(super) struct Nodes {
    dialer: Arc<Dialer>,
    known: Mutex<HashMap<Address, Arc<Node>>>,
}

impl Nodes {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer: Arc::new(dialer), known: Mutex::default() }
    }

    pub fn get(&self, address: &Address) -> Arc<Node> {
        self.known
            .lock()
            .entry(address.clone())
            .or_insert_with(|| Node::new(address.clone(), self.dialer.clone()))
            .clone()
    }

    pub fn retain(&self, keep: impl Fn(&Address) -> bool) {
        self.known.lock().retain(|address, _| keep(address));
    }
}
