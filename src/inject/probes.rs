//! Sends a container's probes through `holdfast probe`, since a standby does not run the command that answers them.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::pod::{BINARY, entries, words};
use super::text;

/// The kubelet probes the pod's address, and a program may listen on no other.
pub const POD_IP_VARIABLE: &str = "HOLDFAST_POD_IP";
/// Stands for that address.
pub const POD_HOST: &str = "pod";
/// For starting a process, which the kubelet's own network checks do not need.
const SECONDS_TO_START: u64 = 2;

/// Says whether a network check was rewritten.
pub fn rewrite(container: &mut Value) -> Result<bool> {
    let mut any_network = false;
    for kind in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let probe = &container[kind];
        if probe.is_null() || probe["exec"]["command"][0] == BINARY {
            continue;
        }
        let (handler, check) = check(probe, &container["ports"]).context(kind)?;
        let mut command = vec![BINARY.into(), "probe".into()];
        if let ("livenessProbe", seconds @ 1..) = (kind, seconds_to_come_up(container)?) {
            command.push(format!("--startup={seconds}s"));
        }
        let probe = &mut container[kind];
        if handler != "exec" {
            let timeout = number(probe, "timeoutSeconds", 1).context(kind)?;
            command.push(format!("--timeout={timeout}s"));
            probe["timeoutSeconds"] = timeout.saturating_add(SECONDS_TO_START).into();
            probe.as_object_mut().map(|probe| probe.shift_remove(handler));
            any_network = true;
        }
        probe["exec"] = json!({"command": ([command, check].concat())});
    }
    Ok(any_network)
}

/// kubectl reads 5.0 as 5.
fn whole(value: &Value) -> Option<u64> {
    value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}

/// Kubernetes takes 0 for the default.
fn number(probe: &Value, field: &str, default: u64) -> Result<u64> {
    let value = &probe[field];
    let number = if value.is_null() { Some(0) } else { whole(value) };
    let number = number.with_context(|| format!("{field} is {value}; write a whole number without quotes"))?;
    Ok(if number == 0 { default } else { number })
}

/// The kubelet counts these from the container's start; a successor's command starts long after that.
fn seconds_to_come_up(container: &Value) -> Result<u64> {
    let (startup, delay) = (&container["startupProbe"], |probe| number(probe, "initialDelaySeconds", 0));
    let tries = number(startup, "periodSeconds", 10)?.saturating_mul(number(startup, "failureThreshold", 3)?);
    let allowed = if startup.is_null() { 0 } else { tries.saturating_add(delay(startup)?) };
    Ok(allowed.max(delay(&container["livenessProbe"])?))
}

/// The probe's kind of check, and the arguments that make the same one.
fn check(probe: &Value, ports: &Value) -> Result<(&'static str, Vec<String>)> {
    let handler = ["exec", "httpGet", "tcpSocket", "grpc"].into_iter().find(|handler| probe[handler].is_object());
    let handler = handler.context("it has no exec, httpGet or tcpSocket")?;
    let action = &probe[handler];
    let arguments = match handler {
        "exec" => {
            let command = words(&action["command"])?;
            ensure!(!command.is_empty(), "it has no command");
            return Ok((handler, [vec!["--".into()], command].concat()));
        }
        "httpGet" => {
            let scheme = if action["scheme"] == "HTTPS" { "https" } else { "http" };
            let path = text(&action["path"]);
            let url = format!("{scheme}://{}/{}", address(action, ports)?, path.strip_prefix('/').unwrap_or(path));
            let header = |header: &Value| match (&header["name"], &header["value"]) {
                (Value::String(name), Value::String(value)) => Ok(format!("--header={name}: {value}")),
                _ => bail!("give the header {} a name and a value, in quotes", header["name"]),
            };
            let headers = entries(&action["httpHeaders"]).iter().map(header);
            [Ok(format!("--http={url}"))].into_iter().chain(headers).collect::<Result<_>>()?
        }
        "tcpSocket" => vec![format!("--tcp={}", address(action, ports)?)],
        _ => bail!(
            "a grpc check would fail on every standby; change it to tcpSocket, or to an exec of a gRPC health client"
        ),
    };
    // The kubelet expands $(NAME) and $$ in a command.
    Ok((handler, arguments.iter().map(|argument| argument.replace('$', "$$")).collect()))
}

fn address(action: &Value, ports: &Value) -> Result<String> {
    let port = &action["port"];
    let named = entries(ports).iter().find(|entry| port.is_string() && entry["name"] == *port);
    let port = named.map_or(port, |entry| &entry["containerPort"]);
    let number = whole(port).or_else(|| text(port).parse().ok()).filter(|number| (1..=65535).contains(number));
    let number =
        number.with_context(|| format!("the port {port} is no port number, nor a name in the container's ports"))?;
    Ok(match text(&action["host"]) {
        "" => format!("{POD_HOST}:{number}"),
        host if host.contains(':') => format!("[{host}]:{number}"),
        host => format!("{host}:{number}"),
    })
}
