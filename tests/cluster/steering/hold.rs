//! `holdfast hold`, from outside the cluster.

use rustix::process::Signal;

use crate::support::*;

/// Holds "job", and prints its own turns until it is stopped.
fn hold(ns: &Namespace, name: &str, options: &str) -> Running {
    let script = r#"while echo "job $0 $0 $HOLDFAST_FENCING_TOKEN $EPOCHREALTIME"; do sleep 0.2; done"#;
    ns.holdfast("hold", &format!("job {options} -- bash -c")).arg(script).arg(name).env("LC_ALL", "C").start()
}

fn await_turn(hold: &Running) {
    until("it holds", || (!hold.stdout().is_empty()).then_some(()).ok_or_else(|| hold.stderr()));
}

#[test]
fn two_holds_exclude_each_other() {
    let ns = Namespace::shared();
    ns.lock("job", json!({}));
    let first = hold(&ns, "first", "--max-hold 5m");
    await_turn(&first);
    let second = hold(&ns, "second", "--max-hold 5m");
    let impatient = hold(&ns, "impatient", "--max-hold 5m --wait 3s").finish();
    assert_eq!((impatient.code, impatient.stdout.as_str()), (Some(75), ""));

    first.signal(Signal::TERM);
    let first = first.finish();
    await_turn(&second);
    second.signal(Signal::TERM);
    assert_eq!(Turns::parse(&(first.stdout + &second.finish().stdout)).assert_exclusive().len(), 2);
    assert_eq!(ns.holdfast("hold", "job --max-hold 1m -- sh -c").arg("exit 7").run().code, Some(7));
    assert_eq!(ns.list(Kind::LOCK, "").len(), 1, "a hold left its resource behind");
}

#[test]
fn a_hold_works_with_a_credential_plugin_that_runs_for_each_request() {
    let ns = Namespace::shared();
    ns.lock("job", json!({}));
    let mut config: serde_json::Value =
        serde_json::from_str(&kubectl("config view --raw --minify --output json").ok()).unwrap();
    ns.kubectl("create serviceaccount laptop").ok();
    ns.kubectl(&format!("create rolebinding laptop --clusterrole edit --serviceaccount {}:laptop", ns.name)).ok();
    let token = ns.kubectl("create token laptop").ok().trim().to_owned();
    // So near its end that it is fetched again every time.
    let status = json!({"token": token, "expirationTimestamp": jiff::Timestamp::now() + seconds(30)});
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
    config["users"][0]["user"] =
        json!({"exec": {"apiVersion": version, "command": "echo", "args": [credential], "interactiveMode": "Never"}});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    for _ in 0..3 {
        ns.holdfast("hold", "job --max-hold 1m -- true").env("KUBECONFIG", file.path()).ok();
    }
    assert_eq!(ns.list(Kind::LOCK, "").len(), 1, "a hold left its resource behind");
}

#[test]
fn a_hold_that_runs_out_stops_its_command_before_a_pod_takes_over() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"leaseDuration": "15s"}));
    let hold = hold(&ns, "laptop", "--max-hold 25s");
    await_turn(&hold);
    ns.pod("only", &Worker::elect("job"));
    let lost = hold.finish();
    assert_eq!(lost.code, Some(76), "{lost:?}");
    ns.await_worker("job");
    assert_eq!(ns.turns("job").and(Turns::parse(&lost.stdout)).assert_exclusive().len(), 2);
}

#[test]
fn a_hold_keeps_a_cron_job_from_running() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"mode": "Request"}));
    let worker = Worker::run("job", "job --skip", "turn $HOLDFAST_FENCING_TOKEN $EPOCHREALTIME");
    ns.put(json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "job"},
        "spec": {
            "schedule": "@daily", "suspend": true,
            "jobTemplate": {"spec": {"template": worker.spec("restartPolicy", "Never").template()}},
        },
    }));
    let tick = |name| {
        ns.kubectl("create job --from cronjob/job").arg(name).ok();
        until("the job succeeds", || ns.get(Kind::JOB, name)["status"]["succeeded"] == 1);
        ns.turns("job").stints().len()
    };

    let hold = hold(&ns, "laptop", "--max-hold 5m");
    await_turn(&hold);
    assert_eq!(tick("during"), 0);
    hold.signal(Signal::TERM);
    let held = Turns::parse(&hold.finish().stdout);
    until("the lock is free", || Release::stage().redis(&format!("EXISTS {}", operator::key(&ns.name, "job"))) == 0);
    assert_eq!(tick("after"), 1);
    ns.turns("job").and(held).assert_exclusive();
}
