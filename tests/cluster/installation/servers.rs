//! An external Redis for the chart: servers in one pod, which admit only the ACL user `holdfast`, over TLS.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;

use crate::support::operator::Installation;
use crate::support::*;

pub const PASSWORD: &str = "first-password";
/// The least that docs/redis.md asks for.
const RULES: &str = "~* &* +@all -@dangerous +info";

pub struct Servers {
    ns: Namespace,
    pub ip: String,
    ca: String,
    certificate: String,
    key: String,
}

impl Servers {
    /// The pod, with no server yet.
    pub fn beside(ns: &Namespace) -> Self {
        let ns = ns.sibling();
        ns.pod(
            "redis",
            &Worker::new("none", "", "while carry_on; do idle; done").container("image", "localhost/redis:dev"),
        );
        let ip = ns.await_ready(1)[0].text("/status/podIP").to_owned();

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([ip.clone()]).unwrap().signed_by(&key, &authority).unwrap();
        let servers = Self { ns, ip, ca: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() };
        let Self { ca, certificate, key, .. } = &servers;
        servers.shell(&format!("echo '{ca}' >ca.crt; echo '{certificate}' >tls.crt; echo '{key}' >tls.key")).ok();
        servers
    }

    fn shell(&self, script: &str) -> Outcome {
        self.ns.kubectl("exec redis -- sh -ec").arg(format!("cd /tmp; {script}")).run()
    }

    fn start(&self, port: u16, settings: &str, options: &str) {
        let config = format!(
            "port 0\ntls-port {port}\ntls-replication yes\ndaemonize yes\nlogfile /tmp/{port}.log\n\
             tls-cert-file /tmp/tls.crt\ntls-key-file /tmp/tls.key\ntls-ca-cert-file /tmp/ca.crt\n\
             user default on >admin ~* &* +@all\n{settings}"
        );
        self.shell(&format!("mkdir {port}; cd {port}; echo '{config}' >conf; redis-server ./conf {options}")).ok();
    }

    pub fn start_redis(&self, port: u16, settings: &str) {
        let user = format!("user holdfast on >{PASSWORD} {RULES}");
        self.start(port, &format!("save \"\"\nmasterauth admin\nrepl-diskless-sync-delay 0\n{user}\n{settings}"), "");
    }

    pub fn start_sentinel(&self, port: u16, primary: u16) {
        let settings = format!(
            "user holdfast on >{PASSWORD} +@connection +sentinel\nsentinel sentinel-pass admin\n\
             sentinel monitor primary {} {primary} 2\nsentinel auth-pass primary admin\n\
             sentinel down-after-milliseconds primary 3000\nsentinel failover-timeout primary 5000",
            self.ip
        );
        self.start(port, &settings, "--sentinel");
    }

    /// `redis-cli`, as the administrator.
    pub fn cli(&self, port: u16, words: &str) -> String {
        let tls = "--tls --cacert ca.crt --cert tls.crt --key tls.key";
        self.shell(&format!("REDISCLI_AUTH=admin redis-cli {tls} -h {} -p {port} {words}", self.ip)).stdout
    }

    pub fn await_reply(&self, port: u16, words: &str, part: &str) {
        until(&format!("{words} gives {part}"), || {
            let reply = self.cli(port, words);
            reply.contains(part).then_some(()).ok_or(reply)
        });
    }

    /// The chart, with `values` under `redis` and the password and certificates in Secrets.
    pub fn install(&self, ns: &Namespace, mut values: Value, password: &str) -> Installation {
        let home = ns.sibling();
        let Self { ca, certificate, key, .. } = self;
        home.put(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "redis"},
            "stringData": {"password": format!("{password}\n"), "ca.crt": ca, "tls.crt": certificate, "tls.key": key},
        }));
        values["user"] = "holdfast".into();
        values["existingSecret"] = json!({"name": "redis", "passwordKey": "password"});
        values["tls"] = json!({"caSecret": "redis", "clientSecret": "redis"});
        ns.install_in(home, json!({"redis": values}))
    }
}
