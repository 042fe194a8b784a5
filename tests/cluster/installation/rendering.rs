//! The chart as text.

use crate::support::*;

fn render(options: &str) -> Outcome {
    helm("template holdfast charts/holdfast --namespace holdfast").words(options).run()
}

#[test]
fn the_chart_renders_the_same_every_time() {
    let everything = "--set serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true";
    let first = render(everything).ok();
    assert!(["kind: ServiceMonitor", "kind: PrometheusRule", "holdfast.json"].iter().all(|it| first.contains(it)));
    assert_eq!(first, render(everything).ok());
}

#[test]
fn a_misspelt_or_contradictory_value_is_refused_by_name() {
    for (value, name) in [
        ("replica=3", "replica"),
        ("recoveryWait=soon", "recoveryWait"),
        ("allowedKeys.shop={shared}", "allowedKeys"),
        ("redis.user=me", "redis.url"),
        ("redis.existingSecret.name=mine", "urlKey"),
    ] {
        let said = render(&format!("--set {value}")).refused();
        assert!(said.contains(name), "{said}");
    }
}
