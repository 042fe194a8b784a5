//! `holdfast operator`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::cluster::object_name;
use super::redis::RedisArgs;
use crate::grant::{Error, Owner};
use crate::operator::world::AllowedKey;
use crate::operator::{self, Settings};

/// More would cost memory on a large node, and the work is mostly waiting.
const MOST_THREADS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the installation's Service and Lease; its Secret is NAME-state
    #[arg(long, default_value = "holdfast", value_parser = object_name)]
    name: String,
    /// The installation's namespace [default: the pod's, or the context's]
    #[arg(long, value_parser = object_name)]
    namespace: Option<String>,
    /// Serve only this namespace; may be repeated
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    watch_namespace: Vec<String>,
    /// Let a namespace, or * for all, use each spec.key that begins with the prefix; may be repeated
    #[arg(long, value_name = "NAMESPACE=PREFIX")]
    allow_key: Vec<AllowedKey>,
    /// Keeps this cluster's keys apart from another's on one Redis [default: the UID of kube-system]
    #[arg(long, value_name = "ID", value_parser = object_name)]
    cluster_id: Option<String>,
    /// Take the Redis password from this Secret, and make one up if it has none
    #[arg(long, value_name = "NAME", value_parser = object_name, conflicts_with = "redis_password_file")]
    redis_password_secret: Option<String>,
    /// A folder with tls.crt, tls.key and ca.crt for the Request API [default: a certificate of its own]
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// Where the Request API listens
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8443")]
    https: SocketAddr,
    /// Where /healthz, /readyz, /metrics and /doctor listen
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8080")]
    http: SocketAddr,
    /// Where pods reach the Request API [default: https://NAME.NAMESPACE.svc]
    #[arg(long = "url", value_name = "URL")]
    public_url: Option<url::Url>,
    /// This replica's name [default: a random one]
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    identity: Option<String>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "HOLDFAST_LOG", default_value = "info")]
    log: LevelFilter,
    #[command(flatten)]
    redis: RedisArgs,
}

pub fn run(mut args: Args) -> Result<u8> {
    let redis =
        args.redis.config()?.ok_or_else(|| Error::Invalid("give --redis URL, or set HOLDFAST_REDIS_URL".into()))?;
    // Other crates log request bodies, which may be Secrets.
    let own_only = Targets::new().with_target("holdfast", args.log);
    let lines =
        tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(own_only).init();

    // Each waiting acquire has a connection, and a container's soft limit may be 1,024.
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(MOST_THREADS));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    args.watch_namespace.sort();
    args.watch_namespace.dedup();
    let ended = runtime.block_on(async {
        let client = operator::connect(None).await?;
        let namespace = args.namespace.unwrap_or_else(|| client.default_namespace().into());
        let settings = Settings {
            url: args.public_url.map_or_else(|| format!("https://{}.{namespace}.svc", args.name).parse(), Ok)?,
            name: args.name,
            namespace,
            identity: args.identity.unwrap_or_else(|| Owner::random().as_str().into()),
            watched_namespaces: args.watch_namespace,
            allowed_keys: args.allow_key,
            cluster_id: args.cluster_id,
            redis,
            redis_password_secret: args.redis_password_secret,
            tls_dir: args.tls_dir,
            https: args.https,
            http: args.http,
        };
        operator::run(settings, client).await
    });
    runtime.shutdown_background();
    ended.map(|()| 0)
}
