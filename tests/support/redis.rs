//! Real Redis servers on loopback, for the test binaries that include this file.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use redis::{FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

/// How long a test waits for what must happen. Generous, for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A path under the folder that `tests/tools/install` fills.
pub fn tool(path: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let tools = variable("HOLDFAST_TOOLS").or_else(|| Some(cache()?.join("holdfast-tools")));
    let path = tools.expect("HOME is set").join(path);
    assert!(path.exists(), "{} is missing; run tests/tools/install redis peers postgres", path.display());
    path
}

#[derive(Clone, Copy, Debug)]
pub enum Flavour {
    Redis8,
    Redis7,
    Valkey,
}

impl Flavour {
    fn program(self) -> PathBuf {
        tool(match self {
            Self::Redis8 => "bin/redis-server",
            Self::Redis7 => "redis7/bin/redis-server",
            Self::Valkey => "valkey/bin/valkey-server",
        })
    }
}

/// A port that no other test takes, also while its server is down. It is below those of outgoing connections.
pub struct Port {
    pub number: u16,
    _claim: UnixListener,
}

impl Port {
    pub fn claim() -> Self {
        let claim = |number: u16| {
            let name = SocketAddr::from_abstract_name(format!("holdfast-test-port-{number}")).ok()?;
            let _claim = UnixListener::bind_addr(&name).ok()?;
            // It never listens, or a copy of it in a forked child could keep the server from binding.
            let probe = tokio::net::TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).ok()?;
            probe.bind(([127, 0, 0, 1], number).into()).ok()?;
            Some(Self { number, _claim })
        };
        (0..1000).find_map(|_| claim(fastrand::u16(20_000..30_000))).expect("a free port")
    }

    pub fn listen(&self) -> TcpListener {
        TcpListener::bind(("127.0.0.1", self.number)).unwrap()
    }
}

/// One server process, killed when dropped. Tests reach it through a Unix socket, whatever guards its port.
pub struct Server {
    pub port: Port,
    flavour: Flavour,
    folder: TempDir,
    is_sentinel: bool,
    child: Option<Child>,
}

impl Server {
    /// A plain Redis 8.
    pub fn start() -> Self {
        Self::start_with(Flavour::Redis8, "")
    }

    /// `settings` are lines of a configuration file, in which `$PORT` stands for the server's port.
    /// With a `sentinel monitor` line the server is a Sentinel.
    pub fn start_with(flavour: Flavour, settings: &str) -> Self {
        let (port, folder) = (Port::claim(), tempfile::tempdir().unwrap());
        let is_sentinel = settings.contains("sentinel monitor");
        let common = "bind 127.0.0.1\nport $PORT\nunixsocket admin.sock\nlogfile log";
        let data = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0" };
        let text = format!("dir {:?}\n{common}\n{data}\n{settings}\n", folder.path());
        std::fs::write(folder.path().join("conf"), text.replace("$PORT", &port.number.to_string())).unwrap();
        let mut server = Self { port, flavour, folder, is_sentinel, child: None };
        server.restart();
        server
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// A folder that lasts as long as the server.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A blocking connection as the default user.
    pub fn connection(&self) -> RedisResult<redis::Connection> {
        let socket = self.folder().join("admin.sock");
        let connection = redis::Client::open(format!("redis+unix://{}", socket.display()))?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Runs a command, given as words with spaces between them.
    pub fn try_ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connection()?)
    }

    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        match self.try_ask(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command}: {error}"),
        }
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// Kills the server if it runs, and starts it with only what it has saved.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(self.flavour.program());
        command.arg(self.folder().join("conf")).args(self.is_sentinel.then_some("--sentinel"));
        self.child = Some(command.stdin(Stdio::null()).spawn().unwrap());
        let started = Instant::now();
        while self.try_ask::<String>("PING").is_err_and(|error| error.code() != Some("NOAUTH")) {
            let exited = self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_some());
            assert!(!exited && started.elapsed() < PATIENCE, "Redis did not start:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        // A signal only starts the stop.
        waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT).unwrap();
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder().join("log")).unwrap_or_default()
    }

    fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().expect("a running server"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
