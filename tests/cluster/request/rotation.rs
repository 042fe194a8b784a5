//! Certificates and tokens change under a holder.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::request;
use crate::support::*;

/// A new CA, and a certificate from it for the Service in `home`.
struct Identity {
    ca: String,
    certificate: String,
    key: String,
}

impl Identity {
    fn new(name: &str, home: &Namespace) -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, name);
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let (key, host) = (KeyPair::generate().unwrap(), format!("holdfast.{}.svc", home.name));
        let certificate = CertificateParams::new([host]).unwrap().signed_by(&key, &ca).unwrap();
        Self { ca: ca.pem(), certificate: certificate.pem(), key: key.serialize_pem() }
    }

    fn store(&self, home: &Namespace, trusted: &str) {
        let data = json!({"tls.crt": self.certificate, "tls.key": self.key, "ca.crt": trusted});
        home.put(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": data}));
    }
}

/// Any change to a pod makes the kubelet refresh its volumes, which it otherwise does about once a minute.
fn refresh_volumes(ns: &Namespace) {
    for pod in ns.list(Kind::POD, "") {
        ns.patch(Kind::POD, pod.name(), json!({"metadata": {"annotations": {"refreshed": now().to_string()}}}));
    }
}

/// Waits until the pod "first" has been given a `ca.crt` that passes `check`.
fn await_trust(ns: &Namespace, home: &Namespace, check: impl Fn(&str) -> bool) {
    until("the pod has the new ca.crt", || {
        refresh_volumes(home);
        refresh_volumes(ns);
        std::thread::sleep(seconds(1));
        check(&ns.kubectl("exec first -- cat /var/run/holdfast/ca.crt").ok())
    });
}

#[test]
fn a_holder_works_on_while_the_certificate_in_a_secret_moves_to_another_ca() {
    let ns = Namespace::unserved();
    let home = ns.sibling();
    let [old, new] = ["old", "new"].map(|name| Identity::new(name, &home));
    old.store(&home, &old.ca);
    let release = ns.install_in(home, json!({"tls": {"existingSecret": "tls"}}));
    let holder = ns.holder_and_waiter("job", request("15s"), &Worker::run("job", "job", "work"));

    old.store(&release.home, &(old.ca.clone() + &new.ca));
    await_trust(&ns, &release.home, |ca| ca.contains(new.ca.trim()));
    new.store(&release.home, &new.ca);
    await_trust(&ns, &release.home, |ca| ca.trim() == new.ca.trim());
    ns.assert_lasts("job", &holder, 16.0);
    ns.delete(Kind::POD, "first");
    assert_eq!(ns.await_successor("job", &holder).pod, "second");
}

#[test]
fn a_deleted_or_edited_endpoint_is_published_again() {
    let ns = Namespace::shared();
    ns.lock("job", request("10s"));
    let published = ns.endpoint()["data"].clone();
    ns.delete(Kind::CONFIG_MAP, "holdfast-endpoint");
    assert_eq!(ns.endpoint()["data"], published);
    ns.patch(Kind::CONFIG_MAP, "holdfast-endpoint", json!({"data": {"ca.crt": "stale"}}));
    until("it is put right", || ns.endpoint()["data"] == published);
}

mod long {
    use super::*;

    #[test]
    fn a_holder_outlasts_its_first_token() {
        let ns = Namespace::shared();
        let worker = Worker::run("job", "job", "work");
        // Ten minutes is the least that the API server issues.
        let volumes = worker.template()["spec"]["volumes"].to_string().replace("86400", "600");
        let volumes: serde_json::Value = serde_json::from_str(&volumes).unwrap();
        let holder = ns.holder_and_waiter("job", request("10s"), &worker.spec("volumes", volumes));
        let token = || ns.kubectl("exec first -- cat /var/run/holdfast/token").ok();
        let first = token();
        for _ in 0..12 {
            ns.assert_lasts("job", &holder, 58.0);
        }
        assert!(token() != first);
        ns.delete(Kind::POD, "first");
        assert_eq!(ns.await_successor("job", &holder).pod, "second");
    }
}
