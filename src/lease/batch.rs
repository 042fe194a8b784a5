//! Puts calls that are made together into one run of the script, which checks for a loss of data once for them all.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use redis::RedisResult;
use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, oneshot};
use tokio::task::coop::unconstrained;

use super::{Call, Reply};

/// Small enough that Redis works on one batch while the client makes the next, and that other clients get their turn.
const MOST_CALLS: usize = 32;

type Pending = (Call, oneshot::Sender<RedisResult<Reply>>);

/// Calls reach Redis in the order in which they were made. None waits for company.
pub(super) struct Batcher(mpsc::UnboundedSender<Pending>);

impl Batcher {
    pub fn start(connection: MultiplexedConnection) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(run(connection, receiver));
        Self(sender)
    }

    pub async fn call(&self, call: Call) -> RedisResult<Reply> {
        let (sender, reply) = oneshot::channel();
        _ = self.0.send((call, sender));
        reply.await.unwrap_or_else(|_| Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into()))
    }
}

async fn run(connection: MultiplexedConnection, mut calls: mpsc::UnboundedReceiver<Pending>) {
    let (mut batch, mut under_way) = (Vec::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            biased;
            // First, so that each batch is on its way before the next is made.
            Some(()) = under_way.next() => {}
            1.. = calls.recv_many(&mut batch, MOST_CALLS) => {
                // A batch that Tokio made to yield before it was sent could be overtaken.
                under_way.push(unconstrained(send(connection.clone(), std::mem::take(&mut batch))));
            }
            else => return,
        }
    }
}

async fn send(mut connection: MultiplexedConnection, batch: Vec<Pending>) {
    let command = Call::command(batch.iter().map(|(call, _)| call), None);
    let callers: Vec<_> = batch.into_iter().map(|(_, caller)| caller).collect();
    let replies = Call::replies(connection.send_packed_command(&command).await);
    callers.into_iter().zip(replies).for_each(|(caller, reply)| _ = caller.send(reply));
}
