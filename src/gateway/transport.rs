//! Gets a request to a replica that answers. All requests share one HTTP/2 connection for as long as that one does.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use reqwest::{Certificate, Method, RequestBuilder, Url};
use serde::de::DeserializeOwned;

use super::wire::{Reason, Refusal};
use crate::grant::{Error, Moment, Result};

const REREAD_AFTER: Duration = Duration::from_secs(1);
/// How long a call goes on past the time that the server may take.
const PERSIST: Duration = Duration::from_secs(3);
const AFTER_FAILURE: Duration = Duration::from_millis(50);
/// So many copies follow a failure after that short time.
const QUICK_RESENDS: u32 = 4;
/// So many of the requests that are merely late try a new connection. The others follow if it proves better, since a
/// copy of each would bury an operator that is only slow.
const SCOUTS: u32 = 4;

pub(super) struct Transport {
    volume: PathBuf,
    endpoint: Mutex<Arc<Endpoint>>,
}

/// The volume's contents, which rotate.
struct Endpoint {
    links: Arc<Mutex<Links>>,
    url: Url,
    token: String,
    ca: String,
    read_at: Moment,
}

/// One connection, made on first use.
type Link = Arc<reqwest::Client>;

struct Links {
    /// The last that brought an answer.
    working: Link,
    newest: Link,
    opened: Moment,
    /// The copies that were sent on the newest.
    copies: u32,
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
        let links = match previous.filter(|previous| previous.ca == ca) {
            Some(previous) => previous.links.clone(),
            None => {
                let link = open(&ca).map_err(|error| bad("ca.crt", &error))?;
                Arc::new(Mutex::new(Links { working: link.clone(), newest: link, opened: Moment::BOOT, copies: 0 }))
            }
        };
        Ok(Self { links, url, token, ca, read_at: Moment::now() })
    }

    /// Any older connection may lead to the replica that has just failed. Requests that are late together share the
    /// new one, or a slow operator would be buried in handshakes.
    fn link_after(&self, tried: &Link, has_failed: bool, recent: Duration) -> Option<Link> {
        let mut links = self.links.lock();
        if (Arc::ptr_eq(&links.newest, tried) || Moment::now().since(links.opened) > recent)
            && let Ok(link) = open(&self.ca)
        {
            (links.newest, links.opened, links.copies) = (link, Moment::now(), 0);
        }
        links.copies += 1;
        (has_failed || links.copies <= SCOUTS).then(|| links.newest.clone())
    }

    fn working(&self) -> Link {
        self.links.lock().working.clone()
    }

    fn request(&self, link: &Link, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["v1", "locks"]).extend(path);
        }
        link.request(method, url).bearer_auth(&self.token)
    }
}

fn open(ca: &str) -> reqwest::Result<Link> {
    let builder = reqwest::Client::builder().https_only(true).no_proxy().http2_prior_knowledge();
    builder.tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes())?).build().map(Arc::new)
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

    /// A Service keeps routing to a replica that hangs or whose node is gone. So a request that is not answered by
    /// `due` is sent again on a new connection, every twentieth of the lease, and the first answer counts.
    pub async fn call<T: DeserializeOwned>(
        &self,
        (method, path): (Method, &[&str]),
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
        due: Moment,
        lease: Duration,
    ) -> Result<Answer<T>> {
        let endpoint = self.endpoint();
        let mut working = endpoint.working();
        let (first, mut link, mut has_failed) = (working.clone(), working.clone(), false);
        let copy = |link: &Link| {
            let used = link.clone();
            send(fill(endpoint.request(link, method.clone(), path))).map(|answer| (answer, used))
        };
        // Slower with each copy, so that an overloaded operator is not buried.
        let spacing = (lease / 20).clamp(Duration::from_millis(50), Duration::from_millis(250));
        let pause = |resends: u32| spacing * (1 + resends / 6);
        let (mut copies, mut resends) = (FuturesUnordered::from_iter([copy(&link)]), 0);
        let (mut next_copy, give_up) = (due + spacing, due + PERSIST);
        let mut trouble = "no replica of the operator answered".to_owned();
        loop {
            tokio::select! {
                biased;
                Some((answer, used)) = copies.next() => {
                    let soon = Moment::now() + if resends < QUICK_RESENDS { AFTER_FAILURE } else { pause(resends) };
                    (next_copy, has_failed) = (next_copy.min(soon), true);
                    trouble = match answer {
                        Ok((Err(Refusal { reason: Reason::Unavailable, message, .. }), _)) => message,
                        Ok((reply, sent)) => {
                            // A late answer on the old connection does not undo another request's move.
                            if !Arc::ptr_eq(&used, &first) {
                                endpoint.links.lock().working = used;
                            }
                            return Ok(Answer { reply, sent, resent: resends > 0 });
                        }
                        Err(error) => describe(&error),
                    };
                }
                () = give_up.reached() => return Err(Error::Unavailable(trouble)),
                () = next_copy.reached() => {
                    let before = std::mem::replace(&mut working, endpoint.working());
                    let scouted = [&before, &link].iter().all(|tried| !Arc::ptr_eq(tried, &working));
                    let next = scouted.then(|| working.clone());
                    if let Some(next) = next.or_else(|| endpoint.link_after(&link, has_failed, spacing)) {
                        copies.push(copy(&next));
                        (link, has_failed, resends) = (next, false, resends + 1);
                    }
                    next_copy = Moment::now().max(due) + pause(resends);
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

#[cfg(all(test, feature = "operator"))]
mod tests {
    use super::*;

    #[test]
    fn late_requests_share_a_few_copies_and_failed_ones_are_all_resent() {
        crate::use_ring();
        let (volume, ca) = (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
        for (name, text) in [("token", "t"), ("url", "https://localhost"), ("ca.crt", &ca)] {
            std::fs::write(volume.path().join(name), text).unwrap();
        }
        let endpoint = Endpoint::read(volume.path(), None).unwrap();
        let resend = |tried: &Link, has_failed| {
            Vec::from_iter((0..100).filter_map(|_| endpoint.link_after(tried, has_failed, Duration::MAX)))
        };
        let scouts = resend(&endpoint.working(), false);
        assert_eq!(scouts.len(), SCOUTS as usize);
        let failed = resend(&endpoint.working(), true);
        assert_eq!(failed.len(), 100);
        assert!(failed.iter().all(|link| Arc::ptr_eq(link, &scouts[0])));
        // Scouts that are late too try another.
        let next = resend(&scouts[0], false);
        assert!(next.len() == scouts.len() && !Arc::ptr_eq(&next[0], &scouts[0]));
    }
}
