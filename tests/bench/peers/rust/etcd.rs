//! etcd's own lock service, over gRPC. Three calls need no generated client, and so no `protoc`.

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;

#[derive(Clone)]
pub struct Etcd {
    channel: h2::client::SendRequest<Bytes>,
    lease: i64,
}

#[derive(Message)]
struct LeaseRequest {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

#[derive(Message)]
struct LeaseReply {
    #[prost(int64, tag = "2")]
    id: i64,
}

/// Without a lease, it is also the request to unlock.
#[derive(Message)]
struct LockRequest {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Message)]
struct LockReply {
    #[prost(string, tag = "2")]
    key: String,
}

impl Etcd {
    pub async fn connect(address: &str) -> Result<Self> {
        let socket = tokio::net::TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (channel, connection) = h2::client::handshake(socket).await?;
        tokio::spawn(connection);
        let etcd = Self { channel, lease: 0 };
        let LeaseReply { id } = etcd.call("etcdserverpb.Lease/LeaseGrant", LeaseRequest { seconds: 600 }).await?;
        Ok(Self { lease: id, ..etcd })
    }

    async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T> {
        let head = http::Request::post(format!("http://etcd/{method}")).header("content-type", "application/grpc");
        let (reply, mut body) = self.channel.clone().ready().await?.send_request(head.body(())?, false)?;
        let message = request.encode_to_vec();
        body.send_data([&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat().into(), true)?;
        let (mut reply, mut frame) = (reply.await?.into_body(), Vec::new());
        while let Some(data) = reply.data().await.transpose()? {
            reply.flow_control().release_capacity(data.len())?;
            frame.extend(data);
        }
        Ok(T::decode(frame.get(5..).with_context(|| format!("etcd refused {method}"))?)?)
    }
}

impl crate::load::Client for Etcd {
    type Held = String;

    async fn lock(&self, key: &str) -> Result<String> {
        let request = LockRequest { name: key.into(), lease: self.lease };
        Ok(self.call::<LockReply>("v3lockpb.Lock/Lock", request).await?.key)
    }

    async fn unlock(&self, key: String) -> Result<()> {
        self.call("v3lockpb.Lock/Unlock", LockRequest { name: key, lease: 0 }).await
    }
}
