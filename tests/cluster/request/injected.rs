//! Plain workloads after `holdfast inject`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{request, restarts};
use crate::support::*;

const WEB: &str = include_str!("web.yaml");

#[test]
fn a_deployment_with_http_probes_and_no_shell_rolls_and_its_standbys_are_never_restarted() {
    let ns = Namespace::shared().restricted();
    let mut seen = BTreeSet::new();
    let mut available = || {
        let pods = ns.list(Kind::POD, "");
        for pod in &pods {
            assert_eq!(restarts(pod), 0, "{} was restarted", pod.name());
            seen.insert(pod.name().to_owned());
        }
        pods.iter().filter(|pod| pod.is_ready()).count()
    };
    ns.inject("", WEB);
    until("both are Ready", || available() == 2);
    // Three times what the liveness probe would bear.
    throughout(seconds(12), || _ = available());
    let old = until("one is labelled", || ns.labelled("web").pop());
    assert!(ns.kubectl(&format!("exec {old} -- sh -c true")).run().refused().contains("not found"));

    ns.inject("", &WEB.replace("revision: one", "revision: two"));
    let holder = until("the rollout is over", || {
        available();
        let (pods, holder) = (ns.list(Kind::POD, ""), ns.labelled("web").pop());
        let new = pods.iter().all(|pod| pod.is_ready() && pod["metadata"]["labels"]["revision"] == "two");
        holder.filter(|_| new && pods.len() == 2)
    });
    throughout(seconds(5), || _ = available());
    assert_eq!(seen.len(), 4);
    let page = ns.read(&ns.path(Kind::POD, &format!("/{holder}:8080/proxy/"))).unwrap();
    assert_eq!(page.as_deref(), Some("hello"));
}

#[test]
fn a_holder_that_fails_its_liveness_probe_is_restarted() {
    let ns = Namespace::shared();
    ns.inject("", &WEB.replace("path: /index.html", "path: /missing").replace("replicas: 2", "replicas: 1"));
    until("it is restarted", || ns.list(Kind::POD, "").iter().any(|pod| restarts(pod) > 0));
    let said = |event: &Object| event.text("/note").contains("/missing answered 404");
    assert!(ns.list(Kind::EVENT, "").iter().any(said));
}

#[test]
fn each_kind_of_probe_passes_on_a_standby_and_checks_the_holder() {
    let ns = Namespace::shared();
    let server = Worker::run("job", "job", "echo >/tmp/index.html; httpd -p 8080 -h /tmp; work");
    ns.holder_and_waiter("job", request("1h"), &server);
    for (words, on_the_holder) in [
        ("--http http://pod:8080/", 0),
        ("--http http://pod:8080/missing", 1),
        ("--tcp 8080", 0),
        ("--tcp 8081", 1),
        ("--tcp 8081 --startup 1h", 0),
        ("-- true", 0),
        ("-- false", 1),
    ] {
        let probe = |pod| ns.kubectl(&format!("exec {pod} -- holdfast probe {words}")).run().code.unwrap();
        assert_eq!([probe("first"), probe("second")], [on_the_holder, 0], "{words}");
    }
}

/// A CronJob that runs `script` once for all of the Jobs that the test makes from it.
fn cron_job(ns: &Namespace, script: &str) {
    let [node, _] = worker::nodes();
    let template = Worker::new("report", "", script).spec("restartPolicy", "Never").on(&node).template();
    let job = json!({"spec": {"backoffLimit": 1, "template": template}});
    let cron_job = json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"},
        "spec": {"schedule": "* * * * *", "suspend": true, "jobTemplate": job},
    });
    ns.lock("report", request("1h"));
    ns.inject("--once tick", &cron_job.to_string());
}

/// Gives the Job's counts of failed and succeeded pods, once it has the condition `end`.
fn run_job(ns: &Namespace, name: &str, end: &str) -> Value {
    ns.kubectl(&format!("create job {name} --from cronjob/report")).ok();
    let job =
        until(&format!("{name} is {end}"), || Some(ns.get(Kind::JOB, name)).filter(|it| it.condition(end).is_some()));
    json!([job["status"]["failed"], job["status"]["succeeded"]])
}

#[test]
fn a_cron_job_whose_work_fails_is_retried_and_its_success_is_not_repeated() {
    let ns = Namespace::shared();
    cron_job(&ns, "turn $HOLDFAST_FENCING_TOKEN $EPOCHREALTIME; [ $(wc -l </turns/$POD_NAMESPACE) -gt 1 ]");
    assert_eq!(run_job(&ns, "tick", "Complete"), json!([1, 1]));
    assert_eq!(run_job(&ns, "again", "Complete"), json!([null, 1]));
    assert_eq!(ns.turns("report").assert_exclusive().len(), 2);
}

#[test]
fn a_cron_job_whose_work_always_fails_is_reported_as_failed() {
    let ns = Namespace::shared();
    cron_job(&ns, "exit 3");
    assert_eq!(run_job(&ns, "tick", "Failed"), json!([2, null]));
    assert!(ns.list(Kind::POD, "").iter().all(|pod| ns.await_exit(pod.name()) == 3));
}
