//! The operator: observe the cluster, decide, call Redis, publish.
//!
//! Every replica serves the Request API. One reconciles, though no promise depends on there being only one.

mod actor;
mod admin;
mod api;
mod auth;
mod bookkeeper;
mod certificates;
pub mod decide;
mod directory;
pub mod doctor;
mod election;
mod endpoint;
mod listener;
mod metrics;
mod observe;
mod redis_watch;
mod replica;
mod secrets;
mod watch;
pub mod world;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use api::{Failure, connect, within};
use k8s_openapi::api::core::v1::Namespace;
pub use observe::HEARTBEAT_NAMESPACE;
use replica::Replica;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
pub use watch::{Change, follow, follow_one};
use world::{AllowedKey, Rules};

use crate::lease::{Password, RedisConfig, Store};

/// Until the Service has stopped sending new connections here.
const DRAIN: Duration = Duration::from_secs(3);

/// More than a pod may have waiting, so that its renewals still get through.
const STREAMS: u32 = 2000;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Of the Service, the Lease and the state Secret.
    pub name: String,
    pub namespace: String,
    /// This replica's name in the election and in Events.
    pub identity: String,
    /// Empty for all.
    pub watched_namespaces: Vec<String>,
    pub allowed_keys: Vec<AllowedKey>,
    pub cluster_id: Option<String>,
    pub redis: RedisConfig,
    pub redis_password_secret: Option<String>,
    pub tls_dir: Option<PathBuf>,
    pub https: SocketAddr,
    pub http: SocketAddr,
    /// Where pods reach the Request API.
    pub url: url::Url,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(settings: Settings, client: kube::Client) -> Result<()> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move { signals.recv().await.map(|()| stop.cancel()) });
    }
    let admin = admin::Admin::serve(settings.http)?;
    let Some(replica) = stop.run_until_cancelled(start(settings, client)).await.transpose()? else { return Ok(()) };
    admin.show(Some(replica.clone()));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster = replica.world().rules.cluster, "ready");

    election::campaign(&replica, &stop).await;
    admin.show(None);
    tracing::info!("stopping");
    tokio::time::sleep(DRAIN).await;
    Ok(())
}

async fn start(mut settings: Settings, client: kube::Client) -> Result<Arc<Replica>> {
    let https = listener::listen(settings.https)?;
    let secrets = kube::Api::namespaced(client.clone(), &settings.namespace);
    if let Some(name) = &settings.redis_password_secret {
        settings.redis.password = Some(Password::Watched(secrets::password(secrets.clone(), name.clone()).await));
    }
    let store = Store::new(settings.redis.clone())?;
    let state = secrets::state(secrets, format!("{}-state", settings.name)).await;
    let tls = certificates::keep(&settings, state.clone())?;
    let cluster = match &settings.cluster_id {
        Some(id) => id.clone(),
        None => cluster_id(&client).await,
    };
    let rules = Rules {
        cluster,
        allowed_keys: settings.allowed_keys.clone(),
        recovery_wait: settings.redis.recovery_wait.get(),
    };
    let replica = Arc::new(Replica::new(settings, client, store.clone(), rules, state, tls.authorities));

    tokio::spawn(redis_watch::run(replica.clone()));
    tokio::join!(observe::start(&replica), replica.tokens.start());
    bookkeeper::start(&replica).await;

    let acceptor =
        axum_server::tls_rustls::RustlsAcceptor::new(tls.config).acceptor(axum_server::accept::NoDelayAcceptor);
    let routes = crate::gateway::router(replica.clone(), store).into_make_service();
    let mut server = axum_server::from_tcp(https)?.acceptor(acceptor);
    server.http_builder().http2().max_concurrent_streams(STREAMS);
    tokio::spawn(server.serve(routes));
    Ok(replica)
}

/// The UID of `kube-system`, which lasts as long as the cluster.
async fn cluster_id(client: &kube::Client) -> String {
    loop {
        match within(api::PATIENCE, kube::Api::<Namespace>::all(client.clone()).get("kube-system")).await {
            Ok(namespace) => return namespace.metadata.uid.unwrap_or_default(),
            Err(error) => {
                tracing::error!(%error, "cannot read the namespace kube-system; allow that, or give --cluster-id")
            }
        }
        tokio::time::sleep(api::RETRY).await;
    }
}
