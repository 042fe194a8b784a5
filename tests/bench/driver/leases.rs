//! Renews Kubernetes Leases as fast as the API server takes them, with one update each, as client-go does.

use std::time::Instant;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, PostParams};
use serde_json::{Value, json};

const HOLDERS: usize = 32;

pub async fn updates(namespace: &str, seconds: f64) -> Result<Value> {
    let leases: Api<Lease> = Api::namespaced(kube::Client::try_default().await?, namespace);
    let (began, options) = (Instant::now(), PostParams::default());
    let holder = async |index: usize| {
        let name = format!("lease-{index}");
        let new = json!({"metadata": {"name": name}, "spec": {"holderIdentity": name, "leaseDurationSeconds": 15}});
        let mut lease = leases.create(&options, &serde_json::from_value(new)?).await?;
        let mut count = 0u64;
        while began.elapsed().as_secs_f64() < seconds {
            lease.spec.get_or_insert_default().renew_time = Some(MicroTime(jiff::Timestamp::now()));
            lease = leases.replace(&name, &options, &lease).await?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    let count: u64 = futures::future::try_join_all((0..HOLDERS).map(holder)).await?.iter().sum();
    Ok(json!({"count": count, "seconds": began.elapsed().as_secs_f64(), "times": []}))
}
