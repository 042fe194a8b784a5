//! The Request API as HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::limits::Kind;
use super::service::Service;
use super::wire::{Reason, Refusal};
use super::{Caller, Directory};
use crate::grant::Moment;
use crate::lease::Store;

const LONGEST_BODY: usize = 4096;

/// The API's routes.
pub fn router<D: Directory>(directory: Arc<D>, store: Store) -> Router {
    let unknown = || async {
        Reason::NotFound.because("the API has POST /v1/locks/NAME/acquire, /renew and /release, and GET /v1/locks/NAME")
    };
    Router::new()
        .route("/v1/locks/{lock}", get(state))
        .route("/v1/locks/{lock}/acquire", post(acquire))
        .route("/v1/locks/{lock}/renew", post(renew))
        .route("/v1/locks/{lock}/release", post(release))
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .with_state(Arc::new(Service::new(directory, store)))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.reason.status()).unwrap_or_default(), Json(self)).into_response()
    }
}

/// The name in the path. One that is not text is refused in the API's own form.
struct LockName(String);

impl<S: Send + Sync> FromRequestParts<S> for LockName {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let name = Path::from_request_parts(head, state).await;
        name.map(|Path(name)| Self(name)).map_err(|error| Reason::BadRequest.because(error.body_text()))
    }
}

async fn caller<D: Directory>(service: &Service<D>, headers: &HeaderMap, kind: Kind) -> Result<Arc<Caller>, Refusal> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(
            Reason::Unauthenticated.because("send the header 'Authorization: Bearer' with the pod's holdfast token")
        );
    };
    let caller = service.directory.authenticate(token.trim()).await?;
    service.admit(&caller, kind)?;
    Ok(caller)
}

/// The caller and the body, whatever its content type says. An empty body is an empty object.
async fn read<D: Directory, T: DeserializeOwned>(
    service: &Service<D>,
    request: Request,
    kind: Kind,
) -> Result<(Arc<Caller>, T), Refusal> {
    let (head, body) = request.into_parts();
    // Read before any refusal, or the connection could not be used again.
    let body = tokio::time::timeout(Duration::from_secs(5), axum::body::to_bytes(body, LONGEST_BODY)).await;
    let caller = caller(service, &head.headers, kind).await?;
    let body = body
        .map_err(|_| Reason::BadRequest.because("the body did not arrive within 5s"))?
        .map_err(|_| Reason::TooLarge.because(format!("the body is over {LONGEST_BODY} bytes, or was cut off")))?;
    let json = match body.trim_ascii() {
        [] => b"{}",
        json @ [b'{', ..] => json,
        // Serde would read a list as the fields in their order.
        _ => return Err(Reason::BadRequest.because("the body is not a JSON object")),
    };
    let Json(body) = Json::from_bytes(json).map_err(|error| Reason::BadRequest.because(error.body_text()))?;
    Ok((caller, body))
}

async fn respond<D: Directory, T: Serialize>(
    service: &Service<D>,
    verb: &'static str,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Response {
    let response = work.await.map(Json).into_response();
    service.directory.answered(verb, response.status().as_u16());
    response
}

async fn acquire<D: Directory>(
    State(service): State<Arc<Service<D>>>,
    LockName(lock): LockName,
    request: Request,
) -> Response {
    let received = Moment::now();
    respond(&service, "acquire", async {
        let (caller, body) = read(&service, request, Kind::Ask).await?;
        service.acquire(&caller, &lock, body, received).await
    })
    .await
}

async fn renew<D: Directory>(
    State(service): State<Arc<Service<D>>>,
    LockName(lock): LockName,
    request: Request,
) -> Response {
    let received = Moment::now();
    respond(&service, "renew", async {
        let (caller, body) = read(&service, request, Kind::Upkeep).await?;
        service.renew(&caller, &lock, body, received).await
    })
    .await
}

async fn release<D: Directory>(
    State(service): State<Arc<Service<D>>>,
    LockName(lock): LockName,
    request: Request,
) -> Response {
    respond(&service, "release", async {
        let (caller, body) = read(&service, request, Kind::Upkeep).await?;
        service.release(&caller, &lock, body).await
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StateQuery {
    item: Option<String>,
}

async fn state<D: Directory>(
    State(service): State<Arc<Service<D>>>,
    LockName(lock): LockName,
    request: Request,
) -> Response {
    let (head, _) = request.into_parts();
    respond(&service, "get", async {
        let caller = caller(&service, &head.headers, Kind::Ask).await?;
        let query = Query::<StateQuery>::try_from_uri(&head.uri)
            .map_err(|error| Reason::BadRequest.because(error.body_text()))?;
        service.state(&caller, &lock, query.item.as_deref()).await
    })
    .await
}
