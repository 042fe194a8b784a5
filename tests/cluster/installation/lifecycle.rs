//! Helm's verbs, with locks held.

use crate::support::api::cluster;
use crate::support::faults::Undo;
use crate::support::*;

/// Upgrades and rolls back. The holder, with the default lease, must not notice, and Redis must not restart.
fn assert_upgrade_and_rollback_go_unnoticed(ns: &Namespace, release: &Release) {
    let holder = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    let lasting = || {
        let secrets =
            ["holdfast-state", "holdfast-redis"].map(|name| release.api().get(Kind::SECRET, name)["data"].clone());
        (release.api().get(Kind::POD, "holdfast-redis-0").uid().to_owned(), secrets)
    };
    let before = lasting();
    for change in [release.upgrade().words("--set-string podAnnotations.revision=2"), release.helm("rollback")] {
        let old = release.pods();
        change.arg("--wait").ok();
        release.await_ready();
        assert!(release.pods().iter().all(|pod| old.iter().all(|old| old.uid() != pod.uid())));
    }
    release.helm("test").arg("--logs").ok();
    ns.assert_works_on("job", &holder);
    assert!(lasting() == before, "Redis or a Secret has changed");
}

#[test]
fn a_limited_installation_is_upgraded_rolled_back_tested_and_uninstalled() {
    let ns = Namespace::unserved();
    let elsewhere = ns.sibling();
    elsewhere.lock("job", json!({"holder": "someone"}));
    let release = ns.install(json!({"replicas": 2}));
    assert_upgrade_and_rollback_go_unnoticed(&ns, &release);

    assert!(elsewhere.get(Kind::LOCK, "job").condition("Ready").is_none());
    let operator = format!("system:serviceaccount:{}:holdfast", release.namespace);
    assert_eq!(elsewhere.kubectl("auth can-i list pods --as").arg(operator).run().stdout.trim(), "no");

    release.helm("uninstall").arg("--wait").ok();
    until("its pods are gone", || release.api().list(Kind::POD, "").is_empty());
    let roles = cluster().list(Kind("rbac.authorization.k8s.io/v1", "ClusterRole"), "");
    assert!(!roles.iter().any(|role| role.name().contains(&release.namespace)));
    assert!(ns.find(Kind::LOCK, "job").is_some());
}

#[test]
fn doctor_passes_on_a_sound_installation_and_names_the_fix_for_a_broken_one() {
    let ns = Namespace::unserved();
    let release = ns.install(json!({}));
    ns.lock("job", json!({}));
    ns.pod("only", &Worker::elect("job"));
    ns.await_worker("job");
    // The operator grants before its pod is Ready and its Service routes to it.
    release.home.holdfast("doctor --wait 1m", "").ok();
    let doctor = || release.home.holdfast("doctor", "").run();
    doctor().ok();

    release.redis("CONFIG SET maxmemory-policy allkeys-lru");
    ns.kubectl("delete rolebinding --all").ok();
    until("doctor names both", || {
        let said = doctor();
        let named = ["noeviction", "pods"].iter().all(|word| said.stdout.contains(word));
        (said.code == Some(1) && named).then_some(()).ok_or(said.stdout + &said.stderr)
    });
}

mod long {
    use super::*;

    #[test]
    fn the_whole_installation_is_upgraded_rolled_back_tested_uninstalled_and_installed_again() {
        let ns = Namespace::alone();
        let release = Release::stage();
        assert_upgrade_and_rollback_go_unnoticed(&ns, &release);

        let holder = ns.await_worker("job");
        let reinstall = Undo::with(|| {
            release.upgrade().arg("--wait").ok();
            release.await_ready();
        });
        release.helm("uninstall").arg("--wait").ok();
        until("its pods are gone", || release.api().list(Kind::POD, "").is_empty());
        let promised = ns.expiry("job", &holder.pod);
        until("the grant has ended", || now() > promised + 1.0);
        assert!(ns.await_worker("job").end < promised);
        drop(reinstall);
        ns.await_successor("job", &holder);
        ns.turns("job").assert_exclusive();
    }
}
