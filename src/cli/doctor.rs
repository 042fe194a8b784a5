//! `holdfast doctor`

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::cluster::{ClusterArgs, PATIENCE};
use super::{print, say};
use crate::grant::{Moment, parse_duration};
use crate::operator::doctor::{Finding, Level, check_crd};
use crate::operator::within;

const OPERATORS: &str = "app.kubernetes.io/name=holdfast,app.kubernetes.io/component=operator";

#[derive(clap::Args)]
pub struct Args {
    /// Ask the operator at its HTTP port, not through the API server
    #[arg(long, value_name = "URL", conflicts_with_all = ["namespace", "context"])]
    operator_url: Option<url::Url>,
    /// While a check fails, try again for up to D
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<u8> {
    let (deadline, mut awaited) = (Moment::now() + args.wait.unwrap_or_default(), String::new());
    let findings = loop {
        let findings = match &args.operator_url {
            Some(url) => ask_directly(url).await.unwrap_or_else(|error| vec![unreachable(format!("{error:#}"))]),
            None => ask_through_cluster(&args.cluster).await?,
        };
        let failed = findings.iter().find(|finding| finding.level == Level::Failure);
        let Some(Finding { check, .. }) = failed.filter(|_| Moment::now() < deadline) else { break findings };
        if std::mem::replace(&mut awaited, check.clone()) != *check {
            say(format_args!("waiting for a check to pass: {check}"));
        }
        tokio::time::sleep(Duration::from_secs(1).min(deadline.remaining())).await;
    };
    let mut text = String::new();
    for Finding { check, level, message, fix } in &findings {
        let mark = match level {
            Level::Ok => "ok",
            Level::Warning => "WARN",
            Level::Failure => "FAIL",
        };
        writeln!(text, "{mark:5}{check}: {message}")?;
        fix.iter().try_for_each(|fix| writeln!(text, "     Fix: {fix}"))?;
    }
    print(text)?;
    Ok(findings.iter().any(|finding| finding.level == Level::Failure).into())
}

fn unreachable(why: String) -> Finding {
    let fix = "Look at the operator's pods and logs. If a NetworkPolicy closes its port 8080 to you, run `helm test`.";
    Finding::failure("Operator", why, fix)
}

async fn ask_directly(url: &url::Url) -> Result<Vec<Finding>> {
    crate::use_ring();
    // The port is plain HTTP, and the image has no system authorities to load.
    let client = reqwest::Client::builder().timeout(PATIENCE).no_proxy().tls_certs_only([]).build()?;
    Ok(client.get(url.join("doctor")?).send().await?.error_for_status()?.json().await?)
}

/// Asks each installation: in the namespace that was given, or in all.
async fn ask_through_cluster(args: &ClusterArgs) -> Result<Vec<Finding>> {
    let cluster = args.connect().await?;
    let services: Api<Service> = match args.namespace {
        Some(_) => Api::namespaced(cluster.client.clone(), &cluster.namespace),
        None => Api::all(cluster.client.clone()),
    };
    let services = within(PATIENCE, services.list(&ListParams::default().labels(OPERATORS))).await?;
    let mut findings = Vec::new();
    if services.items.is_empty() {
        findings.push(Finding::failure(
            "Operator",
            "none was found",
            "Install the chart, or give its namespace with -n.",
        ));
    }
    for service in services {
        let (namespace, name) = (service.namespace().unwrap_or_default(), service.name_any());
        let path = format!("/api/v1/namespaces/{namespace}/services/{name}:http/proxy/doctor");
        let request = axum::http::Request::get(path).body(Vec::new())?;
        match within(PATIENCE, cluster.client.request::<Vec<Finding>>(request)).await {
            Ok(own) => findings.extend([Finding::ok("Operator", format!("{namespace}/{name}"))].into_iter().chain(own)),
            Err(error) => findings.push(unreachable(format!("{namespace}/{name}: {error}"))),
        }
    }
    if findings.iter().all(|finding| finding.check != "CRD") {
        findings.push(check_crd(&cluster.client).await);
    }
    Ok(findings)
}
