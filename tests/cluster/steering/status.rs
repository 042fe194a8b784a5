//! `holdfast status`. The tests that provoke each condition's reason check what it says of that.

use serde_json::Value;

use crate::support::*;

#[test]
fn status_shows_the_holder_the_queue_why_a_pod_is_passed_over_and_follows_changes() {
    let ns = Namespace::shared();
    let first = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    ns.pod("unready", &Worker::elect("job").gated());
    until("it runs", || ns.get(Kind::POD, "unready")["status"]["phase"] == "Running");
    ns.await_reason("job", "Held", "Granted");

    let shown = ns.holdfast("status", "job").ok();
    assert!(["first", "second", &first.token.to_string()].iter().all(|word| shown.contains(word)), "{shown}");
    assert!(shown.lines().any(|line| line.contains("unready") && line.contains("Ready")), "{shown}");
    assert!(ns.holdfast("status", "").ok().contains("first"));
    assert!(holdfast("status -A").ok().contains(&ns.name));
    for format in ["json", "yaml"] {
        let parsed: Value = serde_yaml::from_str(&ns.holdfast("status", "job -o").arg(format).ok()).unwrap();
        assert!(parsed.is_object() && parsed.to_string().contains(&first.token.to_string()), "{parsed}");
    }
    assert!(ns.holdfast("status", "absent").run().refused().contains("absent"));
    assert!(ns.holdfast("status", "--context absent").run().refused().contains("absent"));

    let watch = ns.holdfast("status", "job -w").start();
    until("the watch shows the holder", || watch.stdout().contains("first"));
    ns.delete(Kind::POD, "first");
    let second = ns.await_successor("job", &first);
    until("the watch shows the successor", || watch.stdout().contains(&second.token.to_string()));
}

#[test]
fn bash_completes_a_verb() {
    let script = holdfast("completions bash").ok()
        + "COMP_WORDS=(holdfast hando) COMP_CWORD=1; _holdfast holdfast hando holdfast; echo ${COMPREPLY[*]}";
    assert_eq!(Program::new("bash").input(&script).ok(), "handover\n");
}

#[test]
fn the_runbook_has_a_row_for_every_reason_and_alert() {
    let (runbook, reasons) =
        (include_str!("../../../docs/operations.md"), include_str!("../../../src/resource/reason.rs"));
    let variants = reasons.split_once("pub enum Reason {").unwrap().1.split_once('}').unwrap().0.split(',');
    let alerts =
        include_str!("../../../charts/holdfast/files/rules.yaml").lines().filter_map(|it| it.split("alert:").nth(1));
    for name in variants.chain(alerts).map(str::trim).filter(|name| !name.is_empty()) {
        assert!(runbook.contains(&format!("\n| `{name}` |")), "{name}");
    }
}

#[test]
fn status_works_as_a_kubectl_plugin() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"holder": "someone"}));
    ns.await_reason("job", "Held", "Granted");
    let plugins = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_holdfast"), plugins.path().join("kubectl-holdfast")).unwrap();
    let path = format!("{}:{}", plugins.path().display(), std::env::var("PATH").unwrap());
    assert!(kubectl("holdfast status job -n").arg(&ns.name).env("PATH", path).ok().contains("someone"));
}
