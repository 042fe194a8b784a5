use proptest::prelude::*;
use serde_json::json;

use super::*;

const WEB: &str = r#"# Source: web.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata:
      labels: {app: web}
    spec:
      securityContext: {runAsUser: 1000}
      containers:
        - name: server
          command: [serve]
          args: [--port, "80"]
          ports: [{name: http, containerPort: 8080}]
          resources: {limits: {cpu: 1, memory: 1Gi, nvidia.com/gpu: 1}}
          startupProbe: {tcpSocket: {port: http}, periodSeconds: 5, failureThreshold: 6}
          readinessProbe: {exec: {command: [cat, /ready]}}
          livenessProbe:
            httpGet: {path: "/up?$(x)", port: http, scheme: HTTPS, httpHeaders: [{name: Host, value: a.example}]}
            initialDelaySeconds: 20
            timeoutSeconds: 4
"#;

fn parsed(manifest: &str) -> Value {
    Document::split(manifest).pop().unwrap().parse().unwrap()
}

fn pod(manifest: &str, settings: &Settings) -> Value {
    parsed(&inject(manifest, settings).unwrap().manifest)["spec"]["template"]["spec"].take()
}

fn refusal(manifest: &str, settings: &Settings) -> String {
    format!("{:#}", inject(manifest, settings).unwrap_err())
}

fn job(spec: &Value) -> String {
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": {"template": {"spec": spec}}});
    // YAML allows fewer raw characters than JSON does.
    job.to_string().chars().map(|it| if it < '\x7f' { it.into() } else { format!("\\U{:08x}", it as u32) }).collect()
}

#[test]
fn the_command_is_wrapped_and_gets_the_binary_and_the_volume() {
    let pod = pod(WEB, &Settings { options: vec!["--skip".into()], ..Default::default() });
    let (server, installer) = (&pod["containers"][0], &pod["initContainers"][0]);
    assert_eq!(server["command"], json!(["/holdfast/holdfast", "run", "web", "--skip", "--", "serve"]));
    assert_eq!(server["args"], json!(["--port", "80"]));
    assert_eq!(server["env"][0], json!({"name": "HOLDFAST_CONTAINER", "value": "server"}));
    assert_eq!(server["volumeMounts"][1]["mountPath"], "/var/run/holdfast");
    assert_eq!(pod["volumes"][1]["projected"]["sources"][0]["serviceAccountToken"]["audience"], "holdfast");
    assert_eq!(installer["securityContext"]["runAsUser"], 1000);
    assert_eq!(installer["resources"], json!({"limits": {"cpu": 1, "memory": "1Gi"}}));
}

#[test]
fn each_probe_makes_the_same_check_through_the_probe_verb() {
    let server = pod(WEB, &Settings::default())["containers"][0].take();
    let line = |kind: &str| pod::words(&server[kind]["exec"]["command"]).unwrap()[1..].join(" ");
    assert_eq!(line("startupProbe"), "probe --timeout=1s --tcp=pod:8080");
    assert_eq!(line("readinessProbe"), "probe -- cat /ready");
    assert_eq!(
        line("livenessProbe"),
        "probe --startup=30s --timeout=4s --http=https://pod:8080/up?$$(x) --header=Host: a.example"
    );
    assert_eq!(server["livenessProbe"]["timeoutSeconds"], 6);
    assert!(server["livenessProbe"]["httpGet"].is_null());
    assert_eq!(server["env"][1]["valueFrom"]["fieldRef"]["fieldPath"], "status.podIP");
}

#[test]
fn crlf_and_whole_numbers_with_a_point_give_the_same_probes() {
    let saved = WEB.replace("8080", "8080.0").replace("Seconds: 4", "Seconds: 4.0").replace('\n', "\r\n");
    let probe = |manifest| pod(manifest, &Settings::default())["containers"][0]["livenessProbe"].take();
    assert_eq!(probe(&saved), probe(WEB));
}

#[test]
fn every_kind_of_workload_is_rewritten_also_in_a_list() {
    let template = json!({"template": {"spec": {"containers": [{"name": "c", "command": ["work"]}]}}});
    let object =
        |group, kind, spec| json!({"apiVersion": group, "kind": kind, "metadata": {"name": "a"}, "spec": spec});
    let mut items = ["Deployment", "StatefulSet", "DaemonSet"].map(|kind| object("apps/v1", kind, &template)).to_vec();
    let cron = json!({"jobTemplate": {"spec": template}});
    let foreign = object("batch.volcano.sh/v1", "Job", &template);
    items.extend([object("batch/v1", "Job", &template), object("batch/v1", "CronJob", &cron), foreign.clone()]);
    let output = inject(&json!({"kind": "List", "items": items}).to_string(), &Settings::default()).unwrap().manifest;
    assert_eq!(output.matches("/holdfast/holdfast").count(), 5);
    assert_eq!(parsed(&output)["items"][5], foreign);
}

#[test]
fn other_documents_and_leading_comments_pass_through_to_the_byte() {
    let before = "# note\r\nkind: ConfigMap\r\ndata: {on: 'yes', a: 1, a: 0644}   # why\r\n--- # next\r\n";
    let after = "---\n\n---\nkind: Secret\nstringData:\n  key: |\n    ---\n    x";
    let output = inject(&[before, WEB, after].concat(), &Settings::default()).unwrap().manifest;
    assert!(output.starts_with(&format!("{before}# Source: web.yaml\n")) && output.ends_with(after), "{output}");
}

#[test]
fn scalars_keep_the_meaning_that_kubectl_gives_them() {
    let extra = "      plain: [yes, Off, 0644, 0x1F, infinity, nan, 1.5, 12:30, 2027-01-04, 1e3, 3_600]\n      quoted: ['yes', 'n', '0644', '1e3']\n";
    let output = inject(&[WEB, extra].concat(), &Settings::default()).unwrap().manifest;
    let pod = &parsed(&output)["spec"]["template"]["spec"];
    assert_eq!(
        pod["plain"],
        json!([true, false, 420, 31, "infinity", "nan", 1.5, "12:30", "2027-01-04", 1000.0, 3600])
    );
    assert_eq!(pod["quoted"], json!(["yes", "n", "0644", "1e3"]));
}

#[test]
fn a_container_that_shares_an_anchor_is_left_alone() {
    let manifest =
        WEB.replace("- name: server", "- &base\n          name: server") + "        - {<<: *base, name: twin}\n";
    let pod = pod(&manifest, &Settings { container: Some("server".into()), ..Default::default() });
    assert_eq!((&pod["containers"][1]["name"], &pod["containers"][1]["command"]), (&json!("twin"), &json!(["serve"])));
}

#[test]
fn a_second_run_keeps_the_lock_and_the_options_unless_it_is_given_others() {
    let first = Settings { lock: Some("other".into()), options: vec!["--skip".into()], ..Default::default() };
    let once = inject(WEB, &first).unwrap().manifest;
    assert_eq!(inject(&once, &Settings::default()).unwrap().manifest, once);
    let pod =
        pod(&once, &Settings { options: vec!["--wait=1s".into()], image: Some("x".into()), ..Default::default() });
    assert_eq!(
        pod["containers"][0]["command"],
        json!(["/holdfast/holdfast", "run", "other", "--wait=1s", "--", "serve"])
    );
    assert_eq!(pod["initContainers"][0]["image"], "x");
}

#[test]
fn an_init_container_is_wrapped_after_the_binary_has_arrived() {
    let manifest = job(&json!({"initContainers": [{"name": "migrate"}], "containers": [{"name": "app"}]}));
    let pod = pod(
        &manifest,
        &Settings { container: Some("migrate".into()), command: vec!["up".into()], ..Default::default() },
    );
    assert_eq!(pod["initContainers"][0]["name"], "holdfast-install");
    assert_eq!(pod["initContainers"][1]["command"], json!(["/holdfast/holdfast", "run", "a", "--", "up"]));
    assert_eq!(pod["containers"], json!([{"name": "app"}]));
}

#[test]
fn what_cannot_be_rewritten_is_refused_with_the_cause() {
    let volume = "      volumes: [{name: holdfast, secret: {}}]\n";
    for (manifest, cause) in [
        (
            WEB.replace("command: [serve]", ""),
            "Deployment \"web\": container \"server\": the manifest lacks its command",
        ),
        (WEB.replace("[serve]", "serve"), "as a list"),
        (WEB.replace("[serve]", "[sleep, 5]"), "put quotes around 5"),
        (WEB.replace("tcpSocket", "grpc"), "startupProbe: a grpc check would fail on every standby; change it"),
        (WEB.replace("name: http,", "name: web,"), "the port \"http\" is no port number"),
        (WEB.replace("name: web}", "generateName: web-}"), "name the lock with --lock"),
        (WEB.to_owned() + "        - name: proxy\n", "--container: server, proxy"),
        (WEB.to_owned() + volume, "another volume named holdfast"),
        (WEB.to_owned() + "          volumeMounts: [{name: x, mountPath: /holdfast/}]\n", "/holdfast is taken"),
        (WEB.replace("template:", "templat:"), "it has no spec.template.spec"),
        (WEB.replace("timeoutSeconds: 4", "timeoutSeconds: '4'"), "livenessProbe: timeoutSeconds is \"4\"; write a"),
        (WEB.replace("periodSeconds: 5", "periodSeconds: 5s"), "periodSeconds is \"5s\""),
        (WEB.replace("8080", "80800"), "the port 80800 is"),
        (WEB.replace('\n', "\r"), "line 1 has a carriage return"),
        ("kind: Service\n".into(), "has no Deployment"),
        ("a: 1\n---\n# b\nb: c: d\n".into(), "line 4"),
    ] {
        let refusal = refusal(&manifest, &Settings::default());
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn one_lock_is_not_put_on_several_workloads_by_accident() {
    let both = format!("{WEB}---\n{}", WEB.replace("name: web}", "name: api}"));
    let settings = Settings { lock: Some("x".into()), ..Default::default() };
    assert!(refusal(&both, &settings).contains("--workload"));
    let output = inject(&both, &Settings { workload: Some("api".into()), ..settings }).unwrap().manifest;
    assert!(output.starts_with(WEB) && output.contains("holdfast-install"));
}

#[test]
fn the_notes_say_what_the_manifest_still_lacks() {
    let notes = |more: &str| Vec::from_iter(inject(&[WEB, more].concat(), &Settings::default()).unwrap().notes);
    let lock = "---\n{kind: DistributedLock, metadata: {name: web}, spec: {mode: Request}}\n";
    let service =
        |selector| format!("{lock}---\n{{kind: Service, metadata: {{name: s}}, spec: {{selector: {selector}}}}}");
    assert!(matches!(&notes("")[..], [a, b] if a.contains("any Service") && b.contains("DistributedLock named web")));
    assert_eq!(
        notes(&service("{app: web}")),
        [r#"standbys are Ready, so add held.holdfast.dev/web: "true" to the selector of Service "s""#]
    );
    assert!(notes(&service("{app: web, held.holdfast.dev/web: 'true'}")).is_empty());
}

fn any_text() -> impl Strategy<Value = String> {
    prop_oneof!["[-0-9a-fnoxy_:.#'\"$ \t\r\n]{0,8}", "(?s).{0,6}", "( |\n|a|---|: |\u{85}|\u{2028}){0,6}", "[a ]{90}"]
}

/// Values of any shape, with the field names that the rewrite looks for.
fn any_value() -> impl Strategy<Value = Value> {
    let key = "name|command|exec|httpGet|tcpSocket|port|ports|env|(liveness|startup)Probe|httpHeaders|limits|cpu|periodSeconds";
    let leaf = prop_oneof![Just(Value::Null), any::<u64>().prop_map(Value::from), any_text().prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn pointers(value: &Value, path: &str) -> Vec<String> {
    let keys: Vec<String> = match value {
        Value::Object(map) => map.keys().filter(|key| !key.contains('/')).cloned().collect(),
        _ => (0..pod::entries(value).len()).map(|index| index.to_string()).collect(),
    };
    let below =
        keys.iter().flat_map(|key| pointers(value.pointer(&format!("/{key}")).unwrap(), &format!("{path}/{key}")));
    below.chain([path.into()]).collect()
}

fn settles(manifest: &str) {
    if let Ok(once) = inject(manifest, &Settings::default()) {
        assert_eq!(inject(&once.manifest, &Settings::default()).unwrap().manifest, once.manifest);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_text_survives_as_a_word_and_as_a_key(words in prop::collection::vec(any_text(), 1..4)) {
        let map = Value::from_iter(words.iter().map(|word| (word.clone(), word.clone())));
        let pod = pod(&job(&json!({"containers": [{"name": "c", "command": words}], "map": map})), &Settings::default());
        assert_eq!(pod::words(&pod["containers"][0]["command"]).unwrap()[4..], words);
        assert_eq!(pod["map"], map);
    }

    #[test]
    fn a_field_of_any_shape_is_refused_or_settles_after_one_run(at: prop::sample::Index, value in any_value(), injected: bool) {
        let mut manifest = parsed(&if injected { inject(WEB, &Settings::default()).unwrap().manifest } else { WEB.into() });
        let pointer = at.get(&pointers(&manifest, "")).clone();
        *manifest.pointer_mut(&pointer).unwrap() = value;
        settles(&manifest.to_string());
    }

    #[test]
    fn damaged_text_is_refused_or_settles_after_one_run(at in 0..WEB.len(), cut in 0..9usize, noise in any_text()) {
        settles(&[&WEB[..at], &noise, &WEB[WEB.len().min(at + cut)..]].concat());
    }
}
