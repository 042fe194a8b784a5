//! A real Prometheus scrapes the operator's pods, whose addresses only the local cluster routes.

use serde_json::Value;

use crate::support::outside::free_port;
use crate::support::*;

fn read(file: &str) -> Value {
    serde_yaml::from_str(&std::fs::read_to_string(format!("{}/{file}", program::ROOT)).unwrap()).unwrap()
}

fn expressions(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        Value::Object(fields) => fields.values().flat_map(expressions).chain(value["expr"].as_str()).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_dashboard_query_and_every_metric_in_the_alerts_has_data() {
    let ns = Namespace::shared();
    let targets: Vec<_> =
        Release::stage().pods().iter().map(|pod| format!("{}:8080", pod.text("/status/podIP"))).collect();
    let config = json!({
        "global": {"scrape_interval": "2s"},
        "rule_files": [format!("{}/charts/holdfast/files/rules.yaml", program::ROOT)],
        "scrape_configs": [{"job_name": "holdfast", "static_configs": [{"targets": targets}]}],
    });
    let (home, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let path = home.path().display();
    std::fs::write(format!("{path}/config"), config.to_string()).unwrap();
    let options = format!("--config.file={path}/config --storage.tsdb.path={path}/data --web.listen-address={address}");
    let _prometheus = Program::new("prometheus").words(&options).start();

    ns.lock("vacant", json!({}));
    ns.lock("job", json!({"mode": "Request", "leaseDuration": "5s"}));
    ns.pod("only", &Worker::run("job", "job", "work"));
    ns.await_worker("job");

    let (dashboard, rules) = (read("charts/holdfast/files/dashboard.json"), read("charts/holdfast/files/rules.yaml"));
    let words = expressions(&rules).into_iter().flat_map(|rule| rule.split(['(', '{', ' ']));
    let queries: Vec<_> = words.filter(|word| word.starts_with("holdfast_")).chain(expressions(&dashboard)).collect();
    assert!(queries.len() > 20, "{queries:?}");
    for query in queries.into_iter().chain(["sum(holdfast_reconciler) == 1", "sum(holdfast_redis_up) == 2"]) {
        until(&format!("{query} has data"), || {
            let reply = Program::new("promtool").words(&format!("query instant http://{address}")).arg(query).run();
            (reply.stdout.contains("=>") && !reply.stdout.contains("NaN"))
                .then_some(())
                .ok_or(reply.stdout + &reply.stderr)
        });
    }
}
