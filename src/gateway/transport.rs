//! Gets a request to a replica that answers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use reqwest::{Certificate, RequestBuilder, Url};
use serde::de::DeserializeOwned;

use super::wire::{Reason, Refusal};
use crate::grant::{Error, Moment, Result};

const REREAD_AFTER: Duration = Duration::from_secs(1);
/// How long a call goes on past the time that the server may take.
const PERSIST: Duration = Duration::from_secs(3);
const AFTER_FAILURE: Duration = Duration::from_millis(50);

pub(super) struct Transport {
    volume: PathBuf,
    endpoint: Mutex<Arc<Endpoint>>,
}

/// The volume's contents, which rotate.
pub(super) struct Endpoint {
    http: reqwest::Client,
    url: Url,
    token: String,
    ca: String,
    read_at: Moment,
}

pub(super) struct Answer<T> {
    pub reply: Result<T, Refusal>,
    /// Before the copy that was answered left.
    pub sent: Moment,
    /// Another copy may have run.
    pub resent: bool,
}

impl Endpoint {
    fn read(volume: &std::path::Path, previous: Option<&Self>) -> Result<Self> {
        let bad = |name: &str, error: &dyn std::fmt::Display| {
            let path = volume.join(name);
            Error::Invalid(format!("cannot use {}: {error}; mount the pod's holdfast volume there", path.display()))
        };
        let read = |name: &str| std::fs::read_to_string(volume.join(name)).map_err(|error| bad(name, &error));
        let (token, ca) = (read("token")?.trim().to_owned(), read("ca.crt")?);
        let url = Url::parse(read("url")?.trim()).map_err(|error| bad("url", &error))?;
        let http = match previous.filter(|previous| previous.ca == ca) {
            Some(previous) => previous.http.clone(),
            None => Certificate::from_pem_bundle(ca.as_bytes())
                .and_then(|roots| reqwest::Client::builder().tls_certs_only(roots).https_only(true).no_proxy().build())
                .map_err(|error| bad("ca.crt", &error))?,
        };
        Ok(Self { http, url, token, ca, read_at: Moment::now() })
    }

    pub fn request(&self, method: reqwest::Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["v1", "locks"]).extend(path);
        }
        self.http.request(method, url).bearer_auth(&self.token)
    }
}

impl Transport {
    pub fn new(volume: PathBuf) -> Result<Self> {
        crate::use_ring();
        Ok(Self { endpoint: Mutex::new(Arc::new(Endpoint::read(&volume, None)?)), volume })
    }

    fn endpoint(&self) -> Arc<Endpoint> {
        let mut endpoint = self.endpoint.lock();
        if Moment::now().since(endpoint.read_at) > REREAD_AFTER
            && let Ok(fresh) = Endpoint::read(&self.volume, Some(&endpoint))
        {
            *endpoint = Arc::new(fresh);
        }
        endpoint.clone()
    }

    /// A Service keeps routing to a replica that hangs or whose node is gone. So a request that is not answered in
    /// `server_time` is sent again on another connection, every twentieth of the lease, and the first answer counts.
    pub async fn call<T: DeserializeOwned>(
        &self,
        request: impl Fn(&Endpoint) -> RequestBuilder,
        server_time: Duration,
        lease: Duration,
    ) -> Result<Answer<T>> {
        let spacing = (lease / 20).clamp(Duration::from_millis(50), Duration::from_millis(250));
        let give_up = Moment::now() + server_time + PERSIST;
        let mut copies = FuturesUnordered::from_iter([send(request(&self.endpoint()))]);
        let (mut next_copy, mut resent) = (Moment::now() + server_time + spacing, false);
        let mut trouble = "no replica of the operator answered".to_owned();
        loop {
            tokio::select! {
                biased;
                Some(answer) = copies.next() => {
                    (trouble, next_copy) = match answer {
                        Ok((Err(Refusal { reason: Reason::Unavailable, message, .. }), _)) => (message, Moment::now() + spacing),
                        Ok((reply, sent)) => return Ok(Answer { reply, sent, resent }),
                        Err(error) => (describe(&error), next_copy.min(Moment::now() + AFTER_FAILURE)),
                    };
                }
                () = give_up.reached() => return Err(Error::Unavailable(trouble)),
                () = next_copy.reached() => {
                    copies.push(send(request(&self.endpoint())));
                    // Slower with each copy under way, so that an overloaded operator is not buried.
                    (next_copy, resent) = (Moment::now() + spacing * (1 + copies.len() as u32 / 4), true);
                }
            }
        }
    }
}

async fn send<T: DeserializeOwned>(request: RequestBuilder) -> reqwest::Result<(Result<T, Refusal>, Moment)> {
    let sent = Moment::now();
    let response = request.send().await?;
    Ok((if response.status().is_success() { Ok(response.json().await?) } else { Err(response.json().await?) }, sent))
}

fn describe(error: &reqwest::Error) -> String {
    let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
    let host = error.url().and_then(Url::host_str).unwrap_or("its address");
    format!("cannot reach the operator at {host}: {}", root.unwrap_or(error))
}
