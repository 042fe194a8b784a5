//! Rewrites the workloads in a manifest to run under a lock. Text in, text out.

mod documents;
mod pod;
mod probes;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use documents::Document;
pub use probes::{POD_HOST, POD_IP_VARIABLE};

/// What the user asked for. Whatever is left out stays as an earlier run wrote it.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `LOCK` or `LOCK/ITEM`. By default, the workload's name.
    pub lock: Option<String>,
    /// Rewrite only the workloads of this name.
    pub workload: Option<String>,
    /// The container to wrap, where the pod has several.
    pub container: Option<String>,
    /// The image that has the binary.
    pub image: Option<String>,
    /// Options of `holdfast run`.
    pub options: Vec<String>,
    /// The image's own command, for a container that names none.
    pub command: Vec<String>,
}

#[derive(Debug)]
pub struct Injected {
    pub manifest: String,
    /// What is left for the user to do.
    pub notes: BTreeSet<String>,
}

/// A rewritten workload.
struct Workload {
    /// The `DistributedLock` that it needs.
    lock: String,
    /// Its pods' labels.
    labels: Value,
    /// Its standbys are Ready, so a Service would send them traffic.
    takes_traffic: bool,
    notes: Vec<String>,
}

pub fn inject(manifest: &str, settings: &Settings) -> Result<Injected> {
    // Documents are split at line feeds, so a workload could hide in what looks like a comment.
    let bare_return = manifest.lines().position(|line| line.trim_end().contains('\r'));
    if let Some(index) = bare_return {
        bail!("line {} has a carriage return with no line feed; save the manifest with LF or CRLF", index + 1);
    }
    let (mut output, mut workloads, mut others) = (String::new(), Vec::new(), Vec::new());
    for document in Document::split(manifest) {
        let original = document.parse()?;
        let mut value = original.clone();
        for object in objects(&mut value) {
            match rewrite(object, settings).with_context(|| title(object))? {
                Some(workload) => workloads.push(workload),
                None => others.push(object.clone()),
            }
        }
        if value == original { output += document.text } else { output += &document.with(&value)? }
    }
    let named = settings.workload.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
    ensure!(!workloads.is_empty(), "the manifest has no Deployment, StatefulSet, DaemonSet, Job or CronJob{named}");
    ensure!(
        workloads.len() == 1 || (settings.lock.is_none() && settings.command.is_empty()),
        "the manifest has {} workloads; say with --workload NAME which one the lock or the command is for",
        workloads.len()
    );
    let notes = workloads.iter().flat_map(|workload| notes(workload, &others)).collect();
    Ok(Injected { manifest: output, notes })
}

/// The object itself, or those in a List.
fn objects(value: &mut Value) -> Vec<&mut Value> {
    if text(&value["kind"]).ends_with("List") && value["items"].is_array() {
        value["items"].as_array_mut().into_iter().flatten().flat_map(objects).collect()
    } else {
        vec![value]
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn title(object: &Value) -> String {
    format!("{} {:?}", text(&object["kind"]), name(object))
}

fn rewrite(object: &mut Value, settings: &Settings) -> Result<Option<Workload>> {
    let (path, serves) = match (text(&object["apiVersion"]).split('/').next(), text(&object["kind"])) {
        (Some("apps"), "Deployment" | "StatefulSet" | "DaemonSet") => ("/spec/template", true),
        (Some("batch"), "Job") => ("/spec/template", false),
        (Some("batch"), "CronJob") => ("/spec/jobTemplate/spec/template", false),
        _ => return Ok(None),
    };
    let name = name(object).to_owned();
    if settings.workload.as_ref().is_some_and(|wanted| *wanted != name) {
        return Ok(None);
    }
    let template = object.pointer_mut(path).filter(|template| template["spec"].is_object());
    let template = template.with_context(|| format!("it has no {}.spec", path[1..].replace('/', ".")))?;
    let workload = pod::wrap(template, &name, settings)?;
    Ok(Some(Workload { takes_traffic: workload.takes_traffic && serves, ..workload }))
}

fn notes(workload: &Workload, others: &[Value]) -> Vec<String> {
    let of_kind = |kind: &'static str| others.iter().filter(move |object| object["kind"] == kind);
    let Workload { lock, labels, .. } = workload;
    let mut notes = workload.notes.clone();
    if !of_kind("DistributedLock").any(|object| name(object) == lock && object["spec"]["mode"] == "Request") {
        notes.push(format!("the pods need a DistributedLock named {lock}, with mode: Request, that selects them"));
    }
    if workload.takes_traffic {
        let held = format!("held.holdfast.dev/{lock}");
        let advice =
            |service: &str| format!("standbys are Ready, so add {held}: \"true\" to the selector of {service}");
        let selects = |service: &&Value| {
            service["spec"]["selector"].as_object().is_some_and(|selector| {
                !selector.is_empty() && selector.iter().all(|(key, value)| *key == held || labels[key] == *value)
            })
        };
        let services: Vec<_> = of_kind("Service").filter(selects).collect();
        if services.is_empty() {
            notes.push(advice("any Service for these pods"));
        }
        let lacking = services.iter().filter(|service| service["spec"]["selector"][&held].is_null());
        notes.extend(lacking.map(|service| advice(&title(service))));
    }
    notes
}
