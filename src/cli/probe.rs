//! `holdfast probe`

use std::ffi::OsString;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::grant::{Moment, parse_duration};
use crate::inject::{POD_HOST, POD_IP_VARIABLE};
use crate::supervise::keeper::{Duty, duty};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("check").required(true)))]
pub struct Args {
    /// Pass if a GET of this URL gives a status from 200 to 399; like the kubelet, it does not check certificates.
    /// The host `pod` stands for $HOLDFAST_POD_IP
    #[arg(long, value_name = "URL", group = "check")]
    http: Option<reqwest::Url>,
    /// A header for --http
    #[arg(long, value_name = "NAME: VALUE", requires = "http")]
    header: Vec<String>,
    /// Pass if this port, or HOST:PORT, takes a connection
    #[arg(long, value_name = "PORT", group = "check")]
    tcp: Option<String>,
    /// Also pass for this long after the command has started, as a liveness probe should
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "0")]
    startup: Duration,
    /// Fail a check by --http or --tcp after this long
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "10s")]
    timeout: Duration,
    /// Pass if this command, after --, exits 0
    #[arg(last = true, value_name = "COMMAND", group = "check")]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> Result<u8> {
    match duty() {
        Duty::StandingBy => return Ok(0),
        Duty::Working { since } if Moment::now().since(since) < args.startup => return Ok(0),
        Duty::Working { .. } | Duty::NoKeeper => {}
    }
    if let [program, arguments @ ..] = &args.command[..] {
        bail!("cannot run {}: {}", program.display(), std::process::Command::new(program).args(arguments).exec());
    }
    let check = async {
        match (&args.http, &args.tcp) {
            (Some(url), _) => get(url, &args.header).await,
            (None, target) => connect(target.as_deref().unwrap_or_default()).await,
        }
    };
    tokio::time::timeout(args.timeout, check).await.context("the check timed out")??;
    Ok(0)
}

/// The host as it goes before `:PORT`.
fn resolve(host: &str) -> String {
    match std::env::var(POD_IP_VARIABLE).ok().and_then(|text| text.parse().ok()) {
        _ if host != POD_HOST => host.into(),
        Some(IpAddr::V4(ip)) => ip.to_string(),
        Some(IpAddr::V6(ip)) => format!("[{ip}]"),
        None => "localhost".into(),
    }
}

async fn connect(target: &str) -> Result<()> {
    let (host, port) = target.rsplit_once(':').unwrap_or((POD_HOST, target));
    let address = format!("{}:{port}", resolve(host));
    tokio::net::TcpStream::connect(&address).await.map(drop).with_context(|| format!("cannot connect to {address}"))
}

async fn get(url: &reqwest::Url, headers: &[String]) -> Result<()> {
    crate::use_ring();
    let mut url = url.clone();
    url.set_host(Some(&resolve(url.host_str().context("write the URL as http://HOST:PORT/PATH")?)))?;
    // The kubelet follows a redirect to the same host, and takes any other for a success.
    let host = url.host_str().map(str::to_owned);
    let redirects = reqwest::redirect::Policy::custom(move |next| match next.url().host_str() == host.as_deref() {
        true if next.previous().len() > 10 => next.error("more than 10 redirects"),
        true => next.follow(),
        false => next.stop(),
    });
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(redirects)
        .tls_certs_only([])
        .tls_danger_accept_invalid_certs(true);
    let mut request = client.user_agent("kube-probe/holdfast").build()?.get(url.clone());
    for header in headers {
        let (name, value) = header.split_once(':').context("write a header as 'Name: value'")?;
        request = request.header(name.trim(), value.trim());
    }
    let status = request.send().await?.status();
    ensure!(status.is_success() || status.is_redirection(), "{url} answered {status}");
    Ok(())
}
