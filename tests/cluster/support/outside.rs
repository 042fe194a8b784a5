//! An operator and a Redis outside the cluster, and a relay to an API server that a test can silence.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Namespace, Program, Running, holdfast, until};

/// One that was free a moment ago, below those that the kernel hands to connections.
pub fn free_port() -> u16 {
    until("a port is free", || TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..30_000)))?.local_addr()).port()
}

pub struct LoopbackRedis {
    pub url: String,
    _server: Running,
}

impl LoopbackRedis {
    pub fn start() -> Self {
        let port = free_port();
        let server = Program::new("redis-server").words(&format!("--bind 127.0.0.1 --port {port} --save")).arg("");
        let redis = Self { url: format!("redis://127.0.0.1:{port}"), _server: server.start() };
        until("Redis listens", || TcpStream::connect(("127.0.0.1", port)));
        redis
    }

    /// Runs a Lua script, and gives what it returns as text.
    pub fn eval(&self, script: &str) -> String {
        Program::new("redis-cli").words(&format!("-e -u {} EVAL", self.url)).arg(script).arg("0").ok().trim().into()
    }
}

impl Namespace {
    /// An operator for the namespace of this name, which allows the keys `shared/`.
    pub fn operator(&self, redis: &LoopbackRedis) -> Program {
        self.operator_at(redis, "127.0.0.1:0")
    }

    /// With the Request API at `address`.
    pub fn operator_at(&self, redis: &LoopbackRedis, address: &str) -> Program {
        self.assert_unserved();
        holdfast(&format!("operator --namespace {0} --watch-namespace {0} --allow-key {0}=shared/", self.name))
            .words(&format!("--redis {} --trust-new-redis --https {address} --http 127.0.0.1:0", redis.url))
    }
}

#[derive(Default)]
struct Connections {
    /// A `nc` for each.
    relayed: Vec<Child>,
    /// `Some` while new ones are accepted and never answered.
    ignored: Option<Vec<TcpStream>>,
}

impl Drop for Connections {
    fn drop(&mut self) {
        for child in &mut self.relayed {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

/// A loopback port that leads to an API server.
pub struct Relay {
    kubeconfig: NamedTempFile,
    connections: Arc<Mutex<Connections>>,
}

impl Relay {
    /// `wrapper` runs a command where the server in `kubeconfig` can be reached.
    pub fn to(kubeconfig: &str, wrapper: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config: Value = serde_yaml::from_str(&std::fs::read_to_string(kubeconfig).unwrap()).unwrap();
        let cluster = &mut config["clusters"][0]["cluster"];
        let server = url::Url::parse(cluster["server"].as_str().unwrap()).unwrap();
        cluster["server"] = format!("https://{}", listener.local_addr().unwrap()).into();
        cluster["tls-server-name"] = "kubernetes.default".into();
        let relay = Self { kubeconfig: NamedTempFile::new().unwrap(), connections: Arc::default() };
        std::fs::write(&relay.kubeconfig, config.to_string()).unwrap();

        let nc = ["busybox", "nc", server.host_str().unwrap(), &server.port().unwrap().to_string()];
        let command: Vec<_> = wrapper.iter().chain(&nc).map(|word| word.to_string()).collect();
        let connections = Arc::downgrade(&relay.connections);
        std::thread::spawn(move || serve(&listener, &command, &connections));
        relay
    }

    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// The connections that are open stay open, and carry nothing more.
    pub fn silence(&self) {
        for child in &self.connections.lock().relayed {
            kill_process(Pid::from_child(child), Signal::STOP).unwrap();
        }
    }

    pub fn ignore_new_connections(&self, ignore: bool) {
        self.connections.lock().ignored = ignore.then(Vec::new);
    }
}

fn serve(listener: &TcpListener, command: &[String], connections: &Weak<Mutex<Connections>>) {
    for stream in listener.incoming().flatten() {
        let Some(connections) = connections.upgrade() else { return };
        let connections = &mut *connections.lock();
        if let Some(ignored) = &mut connections.ignored {
            ignored.push(stream);
            continue;
        }
        let [input, output] = [stream.try_clone().unwrap(), stream].map(OwnedFd::from);
        connections
            .relayed
            .push(Command::new(&command[0]).args(&command[1..]).stdin(input).stdout(output).spawn().unwrap());
    }
}
