//! A TCP proxy on loopback that drops, delays and cuts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::server::{Port, Server};

/// A connection whose first bytes contain this is on the small side of a partition.
pub const MINORITY: &str = "aaaaaaaa";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Admit {
    #[default]
    All,
    Nobody,
    Minority,
    Majority,
}

#[derive(Clone, Default)]
struct Rules {
    admit: Admit,
    reply_delay: Duration,
    drop_next_reply: bool,
    target: u16,
}

pub struct Proxy {
    pub port: Port,
    rules: watch::Sender<Rules>,
    connections: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn to(server: &Server) -> Self {
        let proxy = Self::unaimed();
        proxy.aim(server);
        proxy
    }

    /// For a server that must know the proxy's port before it starts.
    pub fn unaimed() -> Self {
        let (port, rules) = (Port::claim(), watch::Sender::new(Rules::default()));
        let listener = port.listen();
        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let (shared, count) = (rules.clone(), connections.clone());
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(relay(client, shared.clone()));
            }
        });
        Self { port, rules, connections, _task: AbortOnDropHandle::new(task) }
    }

    pub fn aim(&self, server: &Server) {
        self.rules.send_modify(|rules| rules.target = server.port.number);
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Closes all other connections, now and as they come.
    pub fn admit(&self, admit: Admit) {
        self.rules.send_modify(|rules| rules.admit = admit);
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.rules.send_modify(|rules| rules.reply_delay = delay);
    }

    /// The next request is carried out, and its connection closes in place of the reply.
    pub fn drop_next_reply(&self) {
        self.rules.send_modify(|rules| rules.drop_next_reply = true);
    }

    pub fn has_dropped_it(&self) -> bool {
        !self.rules.borrow().drop_next_reply
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}

async fn relay(mut client: TcpStream, rules: watch::Sender<Rules>) -> std::io::Result<()> {
    let mut first = [0; 512];
    let length = client.peek(&mut first).await?;
    let in_minority = String::from_utf8_lossy(&first[..length]).contains(MINORITY);
    let side = if in_minority { Admit::Minority } else { Admit::Majority };
    let target = rules.borrow().target;
    if target == 0 {
        return Ok(());
    }
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
    let pass_replies = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = replies.read(&mut buffer).await?;
            if length == 0 || rules.send_if_modified(|rules| std::mem::take(&mut rules.drop_next_reply)) {
                return Ok(());
            }
            let delay = rules.borrow().reply_delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            to_client.write_all(&buffer[..length]).await?;
        }
    };
    let mut changes = rules.subscribe();
    tokio::select! {
        biased;
        _ = changes.wait_for(|rules| ![Admit::All, side].contains(&rules.admit)) => Ok(()),
        ended = tokio::io::copy(&mut requests, &mut to_server) => ended.map(drop),
        ended = pass_replies => ended,
    }
}
