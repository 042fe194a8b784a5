//! Passwords, ACL users, database numbers and TLS, and what is said when they are wrong.

use std::path::PathBuf;
use std::time::Instant;

use holdfast::{Password, Released};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::command::{Run, finish, shell};
use crate::harness::*;
use crate::server::{Flavour, Port, Server};

on_each_flavour!(the_documented_acl_is_enough_and_each_part_of_it_is_used);

/// The `ACL SETUSER` command that the manual gives for this user.
pub fn documented_acl(user: &str) -> String {
    let start = format!("ACL SETUSER {user} ");
    let (_, rest) = include_str!("../../docs/redis.md").split_once(&start).expect("the manual has it");
    start + &rest.split("```").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

async fn the_documented_acl_is_enough_and_each_part_of_it_is_used(redis: Server) {
    let acl = documented_acl("holdfast");
    redis.run(&acl);
    let mut config = trusting(&format!("redis://holdfast:PASSWORD@{}/2", redis.address()));
    config.shared_counter = true;
    let locks = connect_with(config).await;
    work_out(&locks, "jobs/a").await;
    let guard = take_alert(&locks, "jobs/a").await;
    let waiting = Waiting::start(&locks, "jobs/a").await;
    assert!(locks.holder("jobs/a").await.unwrap().is_some());
    drop(waiting);
    until(|| redis.ask::<Vec<String>>("PUBSUB CHANNELS").is_empty()).await;
    redis.run("FLUSHALL");
    renewed(&guard).await;
    assert_eq!(redis.ask::<Vec<redis::Value>>("ACL LOG"), []);

    let used: String = redis.ask("INFO commandstats");
    for command in acl.split(' ').filter_map(|rule| rule.strip_prefix('+')) {
        assert!(used.contains(&format!("cmdstat_{command}:")), "{command} is not needed");
    }
    assert!(locks.lock("elsewhere").await.unwrap_err().to_string().contains("permissions"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_the_acl_lacks_is_an_error_and_never_another_holder() {
    let redis = Server::start();
    for command in ["hkeys", "info", "hset", "pexpire"] {
        redis.run(&format!("ACL SETUSER app reset on >secret ~* &* +@all -{command}"));
        let url = format!("redis://app:secret@{}", redis.address());
        Run::on(&url, "job --skip", "echo ran").exit().await.refuses(75, &format!("'{command}'"));
        assert!(!redis.ask::<bool>("EXISTS job"), "without {command}, a lock is left that never ends");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_poll_where_the_acl_allows_no_channel() {
    let redis = Server::start_with(Flavour::Redis8, "user app on >secret ~* resetchannels +@all");
    let locks = connect(&format!("redis://app:secret@{}", redis.address())).await;
    let guard = locks.lock("job").await.unwrap();
    let waiting = Waiting::start(&locks, "job").await;
    assert_eq!(guard.release().await, Released::Yes);
    assert!(waiting.guard().await.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redis_with_too_many_clients_is_an_outage_and_no_wrong_password() {
    let redis = Server::start_with(Flavour::Redis8, "requirepass secret\nmaxclients 1");
    let url = format!("redis://:secret@{}", redis.address());
    let _only = soon(async {
        loop {
            match holdfast::Locks::connect(&url).await {
                Ok(locks) => break locks,
                Err(error) => assert!(matches!(error, holdfast::Error::Unavailable(_)), "{error}"),
            }
        }
    })
    .await;
    let error = holdfast::Locks::connect(&url).await.err().unwrap();
    assert!(matches!(error, holdfast::Error::Unavailable(_)), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_database_has_its_own_locks() {
    let redis = Server::start();
    let _in_three = connect(&format!("{}/3", redis.url())).await.lock("job").await.unwrap();
    assert_eq!(keys(&redis), [""; 0]);
    Run::on(&format!("{}/3", redis.url()), "job --wait 0", "echo ran").exit().await.refuses(75, "held by");
    Run::on(&format!("{}/4", redis.url()), "job --wait 0", "echo ran").exit().await.is(0, "ran\n");
    Run::on(&format!("{}/99", redis.url()), "job", "echo ran").exit().await.refuses(75, "DB index is out of range");
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_come_from_the_url_a_file_or_the_environment() {
    let users = "requirepass \"p@ss w/rd\"\nuser app on >apps ~* &* +@all\nuser open on nopass ~* &* +@all";
    let redis = Server::start_with(Flavour::Redis8, users);
    let (address, file) = (redis.address(), redis.folder().join("password"));
    std::fs::write(&file, "p@ss w/rd\r\n").unwrap();
    for start in [
        format!("$RUN --redis redis://:p%40ss%20w%2Frd@{address}"),
        format!("$RUN --redis redis://app:apps@{address}"),
        format!("$RUN --redis redis://open@{address}"),
        format!("$RUN --redis-password-file {}", file.display()),
        "HOLDFAST_REDIS_PASSWORD='p@ss w/rd' $RUN".into(),
        "HOLDFAST_REDIS_USER=$'app\\n' HOLDFAST_REDIS_PASSWORD=$'apps\\n' $RUN".into(),
        format!("HOLDFAST_REDIS_USER= HOLDFAST_REDIS_PASSWORD= $RUN --redis redis://app:apps@{address}"),
    ] {
        let exit = finish(&mut shell(&redis.url(), &format!("{start} job -- echo ran"))).await;
        assert_eq!(exit.output, "ran\n", "{start}: {exit:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_is_kept_while_the_password_rotates() {
    let redis = Server::start_with(Flavour::Redis8, "user app on >old ~* &* +@all");
    let file = redis.folder().join("password");
    std::fs::write(&file, "old\n").unwrap();
    let mut config = trusting(&redis.url());
    (config.user, config.password) = (Some("app".into()), Some(Password::File(file.clone())));
    let guard = take_alert(&connect_with(config).await, "job").await;

    redis.run("ACL SETUSER app <old >new");
    redis.run("CLIENT KILL USER app");
    until(|| !redis.ask::<Vec<redis::Value>>("ACL LOG").is_empty()).await;
    std::fs::write(&file, "new\n").unwrap();
    renewed(&guard).await;
    assert_eq!(guard.release().await, Released::Yes);
}

/// A private authority's `ca.crt`, and a `server` and a `client` with a `.crt` and a `.key` each.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let made = Self(tempfile::tempdir().unwrap());
        made.issue();
        made
    }

    fn issue(&self) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(self.path("ca.crt"), authority.pem()).unwrap();
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let signed = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
            std::fs::write(self.path(&format!("{name}.crt")), signed.pem().replace('\n', "\r\n")).unwrap();
            std::fs::write(self.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Settings for a server that speaks only TLS, and wants a client certificate.
    fn settings(&self) -> String {
        let [certificate, key, ca] = ["server.crt", "server.key", "ca.crt"].map(|name| self.path(name));
        format!("port 0\ntls-port $PORT\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-ca-cert-file {ca:?}")
    }

    async fn connect(&self, url: &str) -> holdfast::Locks {
        let mut config = trusting(url);
        config.ca = Some(self.path("ca.crt"));
        config.client_certificate = Some((self.path("client.crt"), self.path("client.key")));
        connect_with(config).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_is_kept_over_tls_while_all_certificates_rotate() {
    let certificates = Certificates::new();
    let redis = Server::start_with(Flavour::Redis8, &certificates.settings());
    let locks = certificates.connect(&format!("rediss://{}", redis.address())).await;
    work_out(&locks, "job").await;
    let guard = take_alert(&locks, "job").await;
    certificates.issue();
    redis.run(&format!("CONFIG SET tls-ca-cert-file {}", certificates.path("./ca.crt").display()));
    redis.run("CLIENT KILL TYPE normal");
    renewed(&guard).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_and_cluster_work_over_tls() {
    let certificates = Certificates::new();
    let start = |more: &str| Server::start_with(Flavour::Redis8, &format!("{}\n{more}", certificates.settings()));
    let bus = Port::claim();
    let node = start(&format!("cluster-enabled yes\ntls-cluster yes\ncluster-port {}", bus.number));
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    let primary = start("");
    let sentinel = start(&format!("tls-replication yes\nsentinel monitor main 127.0.0.1 {} 1", primary.port.number));
    work_out(&certificates.connect(&format!("rediss+sentinel://{}/main", sentinel.address())).await, "job").await;
    until(|| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok")).await;
    work_out(&certificates.connect(&format!("rediss+cluster://{}", node.address())).await, "job").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn run_takes_certificates_and_says_what_is_wrong_with_them() {
    let (certificates, strangers) = (Certificates::new(), Certificates::new());
    let redis = Server::start_with(Flavour::Redis8, &certificates.settings());
    let run = async |url: &str, options: &str| {
        finish(shell(url, &format!("$RUN job {options} -- echo ran")).current_dir(certificates.path(""))).await
    };
    let (url, client) = (format!("rediss://{}", redis.address()), "--redis-cert client.crt --redis-key client.key");
    let right = format!("--redis-ca ca.crt {client}");
    run(&url, &right).await.is(0, "ran\n");
    run(&url, client).await.refuses(75, "UnknownIssuer");
    run(&url, &format!("--redis-ca {} {client}", strangers.path("ca.crt").display())).await.refuses(75, "certificate");
    run(&url.replace("127.0.0.1", "localhost"), &right).await.refuses(75, "not valid for name");
    run(&url, "--redis-ca ca.crt").await.refuses(75, "ertificate");
    run(&url, "--redis-ca missing.crt").await.refuses(75, "cannot read missing.crt");
    run(&url, &right.replace("client.key", "client.crt")).await.refuses(75, "private key");
    run(&redis.url(), "").await.refuses(75, "rediss");
    run(&redis.url(), &right).await.refuses(2, "begin it with rediss");
}

/// The longest that any of them took.
async fn refuse_wrong_settings() -> std::time::Duration {
    let (redis, frozen, closed) =
        (Server::start_with(Flavour::Redis8, "requirepass right"), Server::start(), Port::claim());
    frozen.freeze();
    let (address, silent, closed) = (redis.address(), frozen.address(), closed.number);
    let cases = [
        (address.clone(), 2, "must begin with redis://"),
        (format!("http://:hunter2@{address}"), 2, "must begin with redis://"),
        ("redis://:hunter2@127.0.0.1:port".into(), 2, "no valid host and port"),
        (format!("redis+sentinel://:hunter2@{address}"), 2, "must name the primary"),
        (format!("redis://:hunter2@{address}"), 75, "refused the user or password"),
        (format!("redis://app:hunter2@{address}"), 75, "refused the user or password"),
        (format!("redis://{address}"), 75, "refused the user or password"),
        (format!("redis://{address}/1"), 75, "refused the user or password"),
        (format!("redis+cluster://:right@{address}"), 75, "cluster support disabled"),
        (format!("redis+sentinel://:right@{address}/main"), 75, "right scheme and port"),
        (format!("rediss://:hunter2@{address}"), 75, &address),
        (format!("redis://:hunter2@127.0.0.1:{closed}"), 75, "cannot reach Redis"),
        (format!("redis+cluster://127.0.0.1:{closed}"), 75, "cannot reach Redis"),
        (format!("redis+sentinel://127.0.0.1:{closed}/main"), 75, "cannot reach Redis"),
        (format!("redis://:hunter2@{silent}"), 75, "did not answer"),
        (format!("redis+cluster://{silent}"), 75, "did not answer"),
        (format!("redis+sentinel://{silent}/main"), 75, "did not answer"),
    ];
    let started = Instant::now();
    futures::future::join_all(cases.iter().map(async |(url, status, words)| {
        let exit = Run::on(url, "job --skip", "echo ran").exit().await;
        assert!(!exit.refuses(*status, words).errors.contains("hunter2"), "{exit:?}");
    }))
    .await;
    started.elapsed()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_url_or_password_or_a_dead_server_gives_one_clear_line() {
    refuse_wrong_settings().await;
}

mod long {
    #[tokio::test(flavor = "multi_thread")]
    async fn wrong_settings_are_refused_within_three_seconds() {
        let took = super::refuse_wrong_settings().await;
        println!("took {took:?}");
        assert!(took < super::ms(3000));
    }
}
