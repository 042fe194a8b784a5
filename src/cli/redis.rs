//! The options that say how to reach Redis.

use std::path::PathBuf;
use std::time::Duration;

use crate::grant::{Lease, Result, parse_duration};
use crate::lease::{Password, RedisConfig};

#[derive(clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisArgs {
    /// redis://HOST[:PORT][/DB], redis+sentinel://HOST,.../PRIMARY[/DB] or redis+cluster://HOST,...; rediss for TLS
    // Text, since a parse error from clap would print the password.
    #[arg(long = "redis", value_name = "URL", env = "HOLDFAST_REDIS_URL", hide_env_values = true)]
    url: Option<String>,
    /// An ACL user
    #[arg(long, value_name = "NAME", env = "HOLDFAST_REDIS_USER")]
    redis_user: Option<String>,
    /// A file with the password, read for each new connection; or set HOLDFAST_REDIS_PASSWORD
    #[arg(long, value_name = "FILE", env = "HOLDFAST_REDIS_PASSWORD_FILE")]
    redis_password_file: Option<PathBuf>,
    /// The Sentinels' ACL user
    #[arg(long, value_name = "NAME", env = "HOLDFAST_SENTINEL_USER")]
    sentinel_user: Option<String>,
    /// A file with the Sentinels' password, if it is not Redis's; or set HOLDFAST_SENTINEL_PASSWORD
    #[arg(long, value_name = "FILE", env = "HOLDFAST_SENTINEL_PASSWORD_FILE")]
    sentinel_password_file: Option<PathBuf>,
    /// A PEM file of the authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE", env = "HOLDFAST_REDIS_CA")]
    redis_ca: Option<PathBuf>,
    /// A PEM file with a client certificate
    #[arg(long, value_name = "FILE", env = "HOLDFAST_REDIS_CERT", requires = "redis_key")]
    redis_cert: Option<PathBuf>,
    /// A PEM file with that certificate's key
    #[arg(long, value_name = "FILE", env = "HOLDFAST_REDIS_KEY", requires = "redis_cert")]
    redis_key: Option<PathBuf>,
    /// How long to grant no shared key after Redis may have lost data; the same for every client of a key
    #[arg(long, value_name = "D", env = "HOLDFAST_RECOVERY_WAIT", default_value = "30s")]
    recovery_wait: Lease,
    /// The Cluster's node time-out, where it refuses CONFIG GET
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "15s")]
    cluster_node_timeout: Duration,
    /// Skip the wait for a Redis never seen before; for development
    #[arg(long)]
    trust_new_redis: bool,
}

fn password(file: Option<&PathBuf>, variable: &str) -> Option<Password> {
    let text = || std::env::var(variable).ok().filter(|text| !text.is_empty());
    file.cloned().map(Password::File).or_else(|| text().map(Password::Text))
}

impl RedisArgs {
    /// `None` without a URL.
    pub fn config(&self) -> Result<Option<RedisConfig>> {
        let Some(url) = &self.url else { return Ok(None) };
        Ok(Some(RedisConfig {
            user: self.redis_user.clone(),
            password: password(self.redis_password_file.as_ref(), "HOLDFAST_REDIS_PASSWORD"),
            sentinel_user: self.sentinel_user.clone(),
            sentinel_password: password(self.sentinel_password_file.as_ref(), "HOLDFAST_SENTINEL_PASSWORD"),
            ca: self.redis_ca.clone(),
            client_certificate: self.redis_cert.clone().zip(self.redis_key.clone()),
            recovery_wait: self.recovery_wait,
            cluster_node_timeout: self.cluster_node_timeout,
            trust_new_redis: self.trust_new_redis,
            ..RedisConfig::new(url)?
        }))
    }
}
