//! The Kubernetes API, without the cost of a kubectl for each look.

use std::ops::Deref;
use std::sync::LazyLock;

use axum::http::{Method, Request};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use kube::core::{ApiResource, GroupVersionKind, TypeMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::seconds;

/// Runs async code, such as an HTTP client, from a test.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

/// A resource's `apiVersion` and `kind`.
#[derive(Clone, Copy)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

impl Kind<'static> {
    pub const CONFIG_MAP: Self = Self("v1", "ConfigMap");
    pub const DEPLOYMENT: Self = Self("apps/v1", "Deployment");
    pub const EVENT: Self = Self("events.k8s.io/v1", "Event");
    pub const JOB: Self = Self("batch/v1", "Job");
    pub const LEASE: Self = Self("coordination.k8s.io/v1", "Lease");
    pub const LOCK: Self = Self("holdfast.dev/v1alpha1", "DistributedLock");
    pub const NAMESPACE: Self = Self("v1", "Namespace");
    pub const NODE: Self = Self("v1", "Node");
    pub const POD: Self = Self("v1", "Pod");
    pub const SECRET: Self = Self("v1", "Secret");
    pub const SERVICE: Self = Self("v1", "Service");
}

/// An object as JSON.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Object(pub Value);

impl Deref for Object {
    type Target = Value;
    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Object {
    /// The string at a JSON pointer, or "".
    pub fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    pub fn condition(&self, kind: &str) -> Option<Object> {
        self["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind).cloned().map(Object)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|it| it["status"] == "True")
            && self["metadata"]["deletionTimestamp"].is_null()
    }
}

/// One namespace of one cluster, or the cluster's own objects.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    namespace: Option<String>,
}

/// The cluster under test.
pub fn cluster() -> &'static Api {
    // Never ~/.kube/config: these tests must not stray onto a cluster that matters.
    static CLUSTER: LazyLock<Api> = LazyLock::new(|| {
        Api::connect(&std::env::var("KUBECONFIG").expect("run these tests through 'tests/tools/stage run'"))
    });
    &CLUSTER
}

impl Api {
    pub fn connect(kubeconfig: &str) -> Self {
        let client = block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).unwrap();
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap().try_into().unwrap()
        });
        Self { client, namespace: None }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: Some(namespace.into()) }
    }

    pub fn create_namespace(&self, name: &str) -> Self {
        self.put(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let api = self.within(name);
        // Pods are refused until it exists.
        api.put(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}));
        api
    }

    /// The response's body, or `None` for 404.
    pub fn request(&self, method: Method, path: &str, media: &str, body: &Value) -> Result<Option<String>, String> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(&method).uri(path).header("content-type", media).body(body).unwrap();
        match block_on(async { tokio::time::timeout(seconds(60), self.client.request_text(request)).await }) {
            Ok(Ok(text)) => Ok(Some(text)),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(None),
            Ok(Err(error)) => Err(format!("{method} {path}: {error}")),
            Err(_) => Err(format!("{method} {path}: no answer")),
        }
    }

    pub fn read(&self, path: &str) -> Result<Option<String>, String> {
        self.request(Method::GET, path, "application/json", &Value::Null)
    }

    pub fn path(&self, Kind(version, kind): Kind, rest: &str) -> String {
        let types = TypeMeta { api_version: version.into(), kind: kind.into() };
        let plural = ApiResource::from_gvk(&GroupVersionKind::try_from(types).unwrap()).plural;
        let root = if version.contains('/') { "apis" } else { "api" };
        let namespace = self.namespace.as_ref().map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        format!("/{root}/{version}/{namespace}{plural}{rest}")
    }

    #[track_caller]
    fn call(&self, method: Method, kind: Kind, rest: &str, media: &str, body: &Value) -> Option<Object> {
        let text = self.request(method, &self.path(kind, rest), &format!("application/{media}"), body).unwrap()?;
        Some(serde_json::from_str(&text).unwrap())
    }

    #[track_caller]
    pub fn find(&self, kind: Kind, name: &str) -> Option<Object> {
        self.call(Method::GET, kind, &format!("/{name}"), "json", &Value::Null)
    }

    #[track_caller]
    pub fn get(&self, kind: Kind, name: &str) -> Object {
        self.find(kind, name).expect(name)
    }

    /// `labels` is a selector; "" lists all.
    #[track_caller]
    pub fn list(&self, kind: Kind, labels: &str) -> Vec<Object> {
        let list = self.call(Method::GET, kind, &format!("?labelSelector={labels}"), "json", &Value::Null).unwrap();
        Vec::deserialize(&list["items"]).unwrap()
    }

    /// Creates or updates each document.
    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        for document in serde_yaml::Deserializer::from_str(yaml) {
            self.put(Value::deserialize(document).unwrap());
        }
    }

    #[track_caller]
    pub fn put(&self, object: Value) -> Object {
        let object = Object(object);
        let kind = Kind(object.text("/apiVersion"), object.text("/kind"));
        let rest = format!("/{}?fieldManager=test&force=true", object.name());
        self.call(Method::PATCH, kind, &rest, "apply-patch+yaml", &object).expect("no such namespace or kind")
    }

    /// A merge patch. `name` may end in a subresource, as in "job/status".
    #[track_caller]
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) -> Object {
        self.call(Method::PATCH, kind, &format!("/{name}"), "merge-patch+json", &patch).expect(name)
    }

    /// Does not wait until it is gone.
    #[track_caller]
    pub fn delete(&self, kind: Kind, name: &str) {
        self.call(Method::DELETE, kind, &format!("/{name}?propagationPolicy=Background"), "json", &Value::Null);
    }

    #[track_caller]
    pub fn force_delete(&self, pod: &str) {
        self.call(Method::DELETE, Kind::POD, &format!("/{pod}?gracePeriodSeconds=0"), "json", &Value::Null);
    }

    #[track_caller]
    pub fn logs(&self, pod: &str) -> String {
        self.read(&self.path(Kind::POD, &format!("/{pod}/log"))).unwrap().unwrap_or_default()
    }
}
