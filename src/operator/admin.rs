//! The plain HTTP port: health, readiness, metrics and the doctor.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;

use super::doctor::{Finding, examine};
use super::replica::Replica;
use crate::grant::Moment;

/// Anyone who reaches the port can ask, and that must not turn into load on the API server.
const FINDINGS_KEPT: Duration = Duration::from_secs(2);

type Answer<T> = Result<T, (StatusCode, &'static str)>;

#[derive(Default)]
pub struct Admin {
    ready: Mutex<Option<Arc<Replica>>>,
    findings: tokio::sync::Mutex<(Moment, Vec<Finding>)>,
}

impl Admin {
    pub fn serve(address: SocketAddr) -> Result<Arc<Self>> {
        let listener = super::listener::listen(address)?;
        let admin = Arc::new(Self::default());
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async |State(admin): State<Arc<Self>>| admin.replica().map(|_| "ok\n")))
            .route("/metrics", get(metrics))
            .route("/doctor", get(doctor))
            .with_state(admin.clone());
        tokio::spawn(axum_server::from_tcp(listener)?.serve(routes.into_make_service()));
        Ok(admin)
    }

    /// Readiness leaves Redis out: a replica that cannot reach it still has to say so.
    pub fn show(&self, ready: Option<Arc<Replica>>) {
        *self.ready.lock() = ready;
    }

    fn replica(&self) -> Answer<Arc<Replica>> {
        self.ready.lock().clone().ok_or((StatusCode::SERVICE_UNAVAILABLE, "starting or stopping; see the log\n"))
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Answer<impl IntoResponse> {
    let replica = admin.replica()?;
    let reconciles = replica.actors.read().is_some();
    let text = replica.metrics.render(reconciles.then_some(&*replica.world())).unwrap_or_default();
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

async fn doctor(State(admin): State<Arc<Admin>>) -> Answer<Json<Vec<Finding>>> {
    let replica = admin.replica()?;
    let mut kept = admin.findings.lock().await;
    if Moment::now() >= kept.0 {
        let findings = examine(&replica).await;
        *kept = (Moment::now() + FINDINGS_KEPT, findings);
    }
    Ok(Json(kept.1.clone()))
}
