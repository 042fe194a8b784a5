//! Plain HTTPS calls to one replica, with the token of a real pod.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use axum::http::Method;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::support::api::block_on;
use crate::support::*;

impl Namespace {
    /// A running pod that a lock of this name selects, and that calls nothing itself.
    pub(super) fn idler(&self, name: &str, lock: &str) {
        self.pod(name, &Worker::new(lock, "", "while carry_on; do idle; done"));
        until(&format!("{name} runs"), || self.get(Kind::POD, name).is_ready());
    }

    /// As the kubelet would get it for `pod`, or for no pod.
    pub(super) fn token(&self, pod: Option<&str>, audience: &str) -> String {
        let pod = pod.map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
        let body = json!({"spec": {"audiences": [audience], "boundObjectRef": pod}});
        let path = self.path(Kind("v1", "ServiceAccount"), "/default/token");
        let reply = self.request(Method::POST, &path, "application/json", &body).unwrap().unwrap();
        serde_json::from_str::<Object>(&reply).unwrap().text("/status/token").into()
    }

    pub(super) fn endpoint(&self) -> Object {
        until("the endpoint is published", || self.find(Kind::CONFIG_MAP, "holdfast-endpoint"))
    }

    /// One for each of the stage's replicas, once that knows `pod` and `lock`.
    pub(super) fn callers(&self, pod: &str, lock: &str) -> [Caller; 2] {
        holdfast::use_ring();
        let (endpoint, replicas) = (self.endpoint(), Release::stage().pods());
        let host = url::Url::parse(endpoint.text("/data/url")).unwrap().host_str().unwrap().to_owned();
        [0, 1].map(|index| {
            let address = SocketAddr::new(replicas[index].text("/status/podIP").parse().unwrap(), 8443);
            let ca = endpoint.text("/data/ca.crt").to_owned();
            let caller = Caller {
                http: client(&host, address, &ca).http1_only().build().unwrap(),
                replica: (host.clone(), address, ca),
                url: format!("https://{host}:8443/v1/locks"),
                token: Some(self.token(Some(pod), "holdfast")),
            };
            until("the replica knows the pod and the lock", || {
                let reply = caller.get(lock);
                (![404, 503].contains(&reply.status)).then_some(()).ok_or(reply.body.0)
            });
            caller
        })
    }
}

fn client(host: &str, address: SocketAddr, ca: &str) -> reqwest::ClientBuilder {
    let roots = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only(roots).resolve(host, address).timeout(seconds(120))
}

#[derive(Clone)]
pub struct Caller {
    http: reqwest::Client,
    /// Its name, its address and its authorities.
    replica: (String, SocketAddr, String),
    url: String,
    pub token: Option<String>,
}

impl Caller {
    pub fn with_token(&self, token: Option<String>) -> Self {
        Self { token, ..self.clone() }
    }

    /// Over one HTTP/2 connection.
    pub fn multiplexed(&self) -> Self {
        let (host, address, ca) = &self.replica;
        Self { http: client(host, *address, ca).http2_prior_knowledge().build().unwrap(), ..self.clone() }
    }

    /// Pipelines this many hundreds of reads, far faster than an unoptimized client can. Gives their statuses.
    pub fn flood(&self, lock: &str, hundreds: usize) -> Vec<u16> {
        let (host, address, ca) = &self.replica;
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        let config = rustls::ClientConfig::builder_with_provider(holdfast::use_ring());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        let tls = rustls::ClientConnection::new(config.into(), host.clone().try_into().unwrap()).unwrap();
        let mut stream = BufReader::new(rustls::StreamOwned::new(tls, TcpStream::connect(address).unwrap()));
        let token = self.token.as_ref().unwrap();
        let batch = format!("GET /v1/locks/{lock} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n");
        let (mut statuses, mut line) = (Vec::new(), String::new());
        for sent in 1..=hundreds {
            stream.get_mut().write_all(batch.repeat(100).as_bytes()).unwrap();
            while statuses.len() < sent * 100 {
                line.clear();
                assert!(stream.read_line(&mut line).unwrap() > 0, "the connection was closed");
                // A body has no line end, so it runs into the next status line.
                statuses.extend(line.split_once("HTTP/1.1 ").map(|(_, rest)| rest[..3].parse::<u16>().unwrap()));
            }
        }
        statuses
    }

    /// `path` is what follows `/v1/locks/`.
    pub async fn send(&self, method: Method, path: &str, body: impl Into<reqwest::Body>) -> Reply {
        let request = self.http.request(method, format!("{}/{path}", self.url)).body(body);
        let response = self.token.iter().fold(request, |request, token| request.bearer_auth(token)).send().await;
        let response = response.unwrap();
        Reply { status: response.status().as_u16(), body: response.json().await.unwrap() }
    }

    pub async fn call(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body.to_string()).await
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        block_on(self.call(path, body))
    }

    pub fn get(&self, path: &str) -> Reply {
        block_on(self.send(Method::GET, path, ""))
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Object,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Object {
        assert_eq!(self.status, 200, "{}", *self.body);
        self.body
    }

    /// The message must have `word` in it.
    #[track_caller]
    pub fn assert_refused(&self, status: u16, reason: &str, word: &str) {
        assert_eq!((self.status, self.body.text("/reason")), (status, reason), "{}", *self.body);
        assert!(self.body.text("/message").contains(word), "{word:?} is not in {}", *self.body);
    }
}

/// The body that renews or releases a grant.
pub fn proof(grant: &Object) -> Value {
    json!({"owner": grant["owner"], "fencingToken": grant["fencingToken"], "receipt": grant["receipt"]})
}

pub fn item_proof(grant: &Object, item: &str) -> Value {
    let mut body = proof(grant);
    body["item"] = item.into();
    body
}
