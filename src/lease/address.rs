use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::grant::{Error, Result};

const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Where Redis is, and how it is laid out.
///
/// - `redis://[[user]:password@]host[:port][/db]`
/// - `redis+sentinel://[[user]:password@]host[:port],.../primary-name[/db]`
/// - `redis+cluster://[[user]:password@]host[:port],...`
///
/// `rediss` in place of `redis` turns on TLS. It is shown without its credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl {
    pub(super) layout: Layout,
    pub(super) hosts: Vec<Address>,
    pub(super) tls: bool,
    pub(super) db: u32,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
}

impl RedisUrl {
    /// `standalone`, `Sentinel` or `Cluster`.
    pub fn topology_name(&self) -> &'static str {
        match self.layout {
            Layout::Standalone => "standalone",
            Layout::Sentinel { .. } => "Sentinel",
            Layout::Cluster => "Cluster",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Standalone,
    Sentinel { primary_name: String },
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads the `host:port` of a Cluster's redirection. An IPv6 host has no brackets there, and no host means this one.
    pub fn redirected_to(&self, target: &str) -> Option<Self> {
        let (host, port) = target.rsplit_once(':')?;
        Some(Self { host: if host.is_empty() { &self.host } else { host }.into(), port: port.parse().ok()? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Never quotes the URL, which may hold a password.
fn invalid(why: &str) -> Error {
    Error::Invalid(format!("the Redis URL {why}"))
}

fn decoded(text: &str) -> Result<Option<String>> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| invalid("has a %-escape that is not UTF-8"))?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}

fn address(text: &str, default_port: u16) -> Result<Address> {
    let url = url::Url::parse(&format!("redis://{}", text.trim())).ok();
    let host = url.as_ref().and_then(url::Url::host_str).filter(|host| !host.is_empty());
    let host = host.ok_or_else(|| invalid("has no valid host and port; write it like redis://host:6379"))?;
    Ok(Address {
        host: host.trim_matches(['[', ']']).into(),
        port: url.as_ref().and_then(url::Url::port).unwrap_or(default_port),
    })
}

impl FromStr for RedisUrl {
    type Err = Error;

    // Split by hand, since a list of hosts is not a URL.
    fn from_str(text: &str) -> Result<Self> {
        let wrong_scheme =
            || invalid("must begin with redis://, redis+sentinel:// or redis+cluster://; rediss for TLS");
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(wrong_scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let tls = match transport {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(wrong_scheme()),
        };
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        if rest.contains(['?', '#']) {
            return Err(invalid("takes no query; put the database number in its path, like redis://host/2"));
        }
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (layout, default_port, db) = match kind {
            "" => (Layout::Standalone, 6379, path),
            "cluster" => (Layout::Cluster, 6379, path),
            "sentinel" => {
                let (name, db) = path.split_once('/').unwrap_or((path, ""));
                let missing = || invalid("must name the primary, like redis+sentinel://a,b,c/mymaster");
                (Layout::Sentinel { primary_name: decoded(name)?.ok_or_else(missing)? }, 26379, db)
            }
            _ => return Err(wrong_scheme()),
        };
        let db = match db.trim_end_matches('/') {
            "" => 0,
            number => number.parse().map_err(|_| invalid("has a database that is not a number"))?,
        };
        let hosts = hosts.split(',').map(|host| address(host, default_port)).collect::<Result<Vec<_>>>()?;
        match layout {
            Layout::Standalone if hosts.len() > 1 => {
                Err(invalid("lists several hosts; begin it with redis+sentinel:// or redis+cluster://"))
            }
            Layout::Cluster if db != 0 => Err(invalid("names a database, and a Cluster has only database 0")),
            _ => Ok(Self { layout, hosts, tls, db, user: decoded(user)?, password: decoded(password)? }),
        }
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.hosts.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        let (transport, db) = (if self.tls { "rediss" } else { "redis" }, self.db);
        match &self.layout {
            Layout::Standalone => write!(f, "{transport}://{hosts}/{db}"),
            Layout::Sentinel { primary_name } => {
                write!(f, "{transport}+sentinel://{hosts}/{}/{db}", utf8_percent_encode(primary_name, ESCAPED_IN_NAMES))
            }
            Layout::Cluster => write!(f, "{transport}+cluster://{hosts}"),
        }
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_is_read() {
        for (text, shown) in [
            ("redis://cache\r\n", "redis://cache:6379/0"),
            ("REDISS://app:pw@[::1]:7000/3/", "rediss://[::1]:7000/3"),
            ("redis+sentinel://:pw@a, b:1/main/2", "redis+sentinel://a:26379,b:1/main/2"),
            ("rediss+cluster://a:1,b:2/", "rediss+cluster://a:1,b:2"),
        ] {
            assert_eq!(text.parse::<RedisUrl>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_password_may_be_escaped_or_not() {
        for text in ["redis://:p%40s%2F%23@host", "redis://:p@s/#@host"] {
            assert_eq!(text.parse::<RedisUrl>().unwrap().password.as_deref(), Some("p@s/#"));
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_urls_are_refused_or_name_the_same_servers_when_shown(text in crate::mangled(&[
            "redis://cache:6379/2", "rediss://app:p%40ss@[::1]:7000", "redis+sentinel://:pw@a,b:1/ma%2Fin/2", "valkeys+cluster://a:1,b",
        ])) {
            if let Ok(url) = text.parse::<RedisUrl>() {
                assert_eq!(url.to_string().parse(), Ok(RedisUrl { user: None, password: None, ..url }));
            }
        }

        #[test]
        fn fuzzed_redirections_name_a_host(text in crate::mangled(&["10.0.0.2:6379", "::1:7000", ":7000"])) {
            let from = Address { host: "from".into(), port: 1 };
            if let Some(to) = from.redirected_to(&text) {
                assert!(text.starts_with(&to.host) || text.starts_with(':') && to.host == "from");
                assert_eq!(text.rsplit(':').next().unwrap().parse(), Ok(to.port));
            }
        }

        #[test]
        fn a_password_is_never_shown(scheme in "redis|redis\\+sentinel|http", rest in "[a-c0-9:,/?\\[\\]% ]{0,12}") {
            let shown = format!("{:?}", format!("{scheme}://user:hunter2@{rest}").parse::<RedisUrl>());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
