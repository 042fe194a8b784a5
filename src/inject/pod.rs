//! The changes to a pod template.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Settings, Workload, probes, text};
use crate::gateway::{AUDIENCE, CONTAINER_VARIABLE, VOLUME_PATH, split_name};

const BINARY_FOLDER: &str = "/holdfast";
pub const BINARY: &str = "/holdfast/holdfast";
const INSTALLER: &str = "holdfast-install";
const DEFAULT_IMAGE: &str = concat!("holdfast:", env!("CARGO_PKG_VERSION"));
const NOBODY: u64 = 65532;

pub fn wrap(template: &mut Value, workload: &str, settings: &Settings) -> Result<Workload> {
    let labels = template["metadata"]["labels"].clone();
    let spec = &mut template["spec"];
    let (list, index) = choose(spec, settings.container.as_deref())?;
    let container = &mut spec[list][index];
    let name = text(&container["name"]).to_owned();
    let lock = wrap_container(container, workload, settings).with_context(|| format!("container {name:?}"))?;
    let mut notes = Vec::new();
    if !container["lifecycle"]["postStart"].is_null() {
        notes.push(format!("the postStart hook of {name:?} also runs on standbys, so it must not need the command"));
    }
    let takes_traffic = list == "containers" && !lock.contains('/');
    let container = container.clone();
    add_installer(spec, &container, settings.image.as_deref())?;
    add_volume(spec, "holdfast-bin", "emptyDir", json!({}))?;
    let token = json!({"serviceAccountToken": {"audience": AUDIENCE, "path": "token", "expirationSeconds": 86400}});
    add_volume(
        spec,
        "holdfast",
        "projected",
        json!({"sources": [token, {"configMap": {"name": "holdfast-endpoint"}}]}),
    )?;
    Ok(Workload { lock: lock.split('/').next().unwrap_or_default().into(), labels, takes_traffic, notes })
}

pub fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A list field of a mapping, made if it is absent.
fn list_mut<'a>(parent: &'a mut Value, field: &str) -> Result<&'a mut Vec<Value>> {
    let list = &mut parent[field];
    if list.is_null() {
        *list = json!([]);
    }
    list.as_array_mut().with_context(|| format!("{field} is not a list"))
}

pub fn words(list: &Value) -> Result<Vec<String>> {
    ensure!(list.is_null() || list.is_array(), "write the command {list} as a list");
    let word = |word: &Value| word.as_str().map(Into::into).with_context(|| format!("put quotes around {word}"));
    entries(list).iter().map(word).collect()
}

/// The list and the index of the container to wrap.
fn choose(spec: &Value, wanted: Option<&str>) -> Result<(&'static str, usize)> {
    let all: Vec<_> = ["containers", "initContainers"]
        .into_iter()
        .flat_map(|list| entries(&spec[list]).iter().enumerate().map(move |(index, entry)| (list, index, entry)))
        .filter(|(.., container)| container["name"].as_str().is_some_and(|name| name != INSTALLER))
        .collect();
    let wrapped = |container: &Value| container["command"][0] == BINARY;
    let any_wrapped = all.iter().any(|(.., container)| wrapped(container));
    let mut fitting = all.iter().filter(|(list, _, container)| match wanted {
        Some(name) => container["name"] == name,
        None if any_wrapped => wrapped(container),
        None => *list == "containers",
    });
    ensure!(!all.is_empty(), "its pod has no container with a name");
    let (Some(&(list, index, _)), None) = (fitting.next(), fitting.next()) else {
        let names: Vec<_> = all.iter().map(|(.., container)| text(&container["name"])).collect();
        bail!("choose one of its containers with --container: {}", names.join(", "));
    };
    Ok((list, index))
}

/// Gives the lock that the container now runs under.
fn wrap_container(container: &mut Value, workload: &str, settings: &Settings) -> Result<String> {
    let present = words(&container["command"])?;
    let (lock, options, command) = match (&present[..], present.iter().position(|word| word == "--")) {
        ([binary, verb, lock, ..], Some(end @ 3..)) if binary == BINARY && verb == "run" => {
            (lock.as_str(), &present[3..end], &present[end + 1..])
        }
        ([], _) => (workload, &[][..], &settings.command[..]),
        (command, _) => (workload, &[][..], command),
    };
    ensure!(
        !command.is_empty(),
        "the manifest lacks its command, and the image is not read; set `command`, or give it after --. It is the \
         image's ENTRYPOINT, followed by its CMD unless the container has args"
    );
    let lock = settings.lock.as_deref().unwrap_or(lock);
    split_name(lock).context("name the lock with --lock")?;
    let options = if settings.options.is_empty() { options } else { &settings.options };
    let wrapper = [BINARY, "run", lock].map(String::from);
    container["command"] = json!([&wrapper, options, &["--".into()], command].concat());

    let name = container["name"].clone();
    set_variable(container, json!({"name": CONTAINER_VARIABLE, "value": name}))?;
    if probes::rewrite(container)? {
        let source = json!({"fieldRef": {"fieldPath": "status.podIP"}});
        set_variable(container, json!({"name": probes::POD_IP_VARIABLE, "valueFrom": source}))?;
    }
    mount(container, "holdfast-bin", BINARY_FOLDER)?;
    mount(container, "holdfast", VOLUME_PATH)?;
    Ok(lock.into())
}

fn set_variable(container: &mut Value, variable: Value) -> Result<()> {
    let env = list_mut(container, "env")?;
    // Of two with one name, the last counts.
    match env.iter_mut().rfind(|present| present["name"] == variable["name"]) {
        Some(present) => *present = variable,
        None => env.push(variable),
    }
    Ok(())
}

fn mount(container: &mut Value, volume: &str, path: &str) -> Result<()> {
    let mounts = list_mut(container, "volumeMounts")?;
    match mounts.iter().find(|mount| text(&mount["mountPath"]).trim_end_matches('/') == path) {
        Some(mount) => ensure!(mount["name"] == volume, "{path} is taken by the volume {}; move it", mount["name"]),
        None => mounts.push(json!({"name": volume, "mountPath": path, "readOnly": true})),
    }
    Ok(())
}

fn add_volume(spec: &mut Value, name: &str, kind: &str, source: Value) -> Result<()> {
    let volumes = list_mut(spec, "volumes")?;
    match volumes.iter().find(|volume| volume["name"] == name) {
        Some(volume) => ensure!(volume.get(kind).is_some(), "it has another volume named {name}; rename that one"),
        None => volumes.push(json!({"name": name, kind: source})),
    }
    Ok(())
}

/// The init container that brings the binary.
fn add_installer(spec: &mut Value, wrapped: &Value, image: Option<&str>) -> Result<()> {
    let users = [wrapped, spec].map(|owner| owner["securityContext"]["runAsUser"].as_u64());
    let user = users.into_iter().flatten().find(|user| *user != 0).unwrap_or(NOBODY);
    let inits = list_mut(spec, "initContainers")?;
    if let Some(installer) = inits.iter_mut().find(|container| container["name"] == INSTALLER) {
        if let Some(image) = image {
            installer["image"] = image.into();
        }
        return Ok(());
    }
    let mut installer = json!({
        "name": INSTALLER,
        "image": image.unwrap_or(DEFAULT_IMAGE),
        "args": ["copy-to", BINARY_FOLDER],
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "runAsUser": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [{"name": "holdfast-bin", "mountPath": BINARY_FOLDER}],
    });
    // The same as the container's cost nothing more, satisfy a quota, and keep the pod's QoS class.
    for bound in ["requests", "limits"] {
        for resource in ["cpu", "memory"] {
            if let Some(amount) = wrapped["resources"][bound].get(resource) {
                installer["resources"][bound][resource] = amount.clone();
            }
        }
    }
    inits.insert(0, installer);
    Ok(())
}
