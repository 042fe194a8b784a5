//! The CustomResourceDefinition: the schema of the types, with the rules that the API server checks at admission.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::DistributedLock;

/// What CEL's `duration` and `parse_duration` both read, and read alike.
const DURATION: &str = "^([0-9]{1,6}h)?([0-9]{1,6}m)?(([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,9}[.][0-9]{1,3}s)$|^[0-9]{1,6}[.][0-9]{1,3}[hm]$";

fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

fn is_duration(field: &str) -> String {
    format!("{field} != '' && {field}.matches('{DURATION}')")
}

fn spec_rules() -> Vec<Value> {
    let lease = is_duration("self.leaseDuration");
    let single = "(!has(self.permits) || self.permits == 1)";
    let mut rules = vec![
        rule(
            "has(self.selector) != has(self.holder)",
            "write either selector, for the pods that may hold the lock, or holder, to hold it under a name",
        ),
        rule("!has(self.holder) || self.mode == 'Elect'", "mode Request needs a selector; remove mode or holder"),
        rule(
            &format!(
                "!has(self.selector) || self.mode != 'Elect' || !({lease}) || duration(self.leaseDuration) >= duration('15s')"
            ),
            "write a leaseDuration of at least 15s, since kubelets report every 10s; for a shorter one, write mode: Request",
        ),
        rule(
            "!has(self.selector) || self.mode != 'Elect' || (has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0) || (has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)",
            "an empty selector would elect any pod of the namespace; write selector: {matchLabels: {app: NAME}}",
        ),
        rule("!has(self.key) || !has(self.lockRef)", "write either key or lockRef, not both"),
        rule(
            &format!("{single} || !(has(self.key) || has(self.lockRef) || has(self.holder))"),
            "permits above 1 cannot go with key, lockRef or holder; remove one of them",
        ),
    ];
    rules.extend(["holder", "mode", "permits", "lockRef", "key"].map(|field| {
        let unset = if field == "permits" { "1" } else { "''" };
        let value = |object: &str| format!("(has({object}.{field}) ? {object}.{field} : {unset})");
        rule(
            &format!("{} == {}", value("self"), value("oldSelf")),
            &format!("{field} is immutable; delete the lock and create it again, or write the old value"),
        )
    }));
    rules
}

/// The rules, by the path of their field.
fn rules() -> [(&'static [&'static str], Vec<Value>); 5] {
    let duration = format!("{} && duration(self) >= duration('1s')", is_duration("self"));
    [
        (
            &[],
            vec![
                rule(
                    "size(self.metadata.name) <= 63",
                    "write a name of at most 63 characters, since it becomes part of a label",
                ),
                rule(
                    "!has(self.spec.lockRef) || self.spec.lockRef != self.metadata.name",
                    "write the name of another lock in lockRef, or remove it",
                ),
            ],
        ),
        (&["spec"], spec_rules()),
        (
            &["spec", "leaseDuration"],
            vec![rule(
                &format!("{duration} && duration(self) <= duration('1h')"),
                "write a duration from 1s to 1h, such as 30s or 1m30s",
            )],
        ),
        (&["spec", "maxHoldDuration"], vec![rule(&duration, "write a duration of at least 1s, such as 10m or 24h")]),
        (
            &["spec", "selector", "matchExpressions"],
            vec![rule(
                "self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values) > 0))",
                "write values with In and NotIn, and none with Exists and DoesNotExist",
            )],
        ),
    ]
}

fn columns() -> Value {
    json!([
        {"name": "Holder", "type": "string", "jsonPath": ".status.holderIdentity"},
        // kubectl prints a future `date` as <invalid>.
        {"name": "Expires", "type": "string", "jsonPath": ".status.expiresAt"},
        {"name": "State", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Held\")].reason"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Mode", "type": "string", "jsonPath": ".spec.mode", "priority": 1},
        {"name": "Token", "type": "integer", "jsonPath": ".status.fencingToken", "priority": 1},
        {"name": "Waiting", "type": "integer", "jsonPath": ".status.waiting", "priority": 1},
    ])
}

/// Drops what the generator adds and Kubernetes has no use for, and lets `kubectl explain` wrap the lines.
fn tidy(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|name, value| name != "nullable" && !(name == "format" && value == "uint32"));
    if let Some(Value::String(text)) = fields.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    fields.values_mut().for_each(tidy);
}

pub fn crd() -> Value {
    let mut crd = json!(DistributedLock::crd());
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns();
    let schema = &mut version["schema"]["openAPIV3Schema"];
    tidy(schema);
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    for (path, rules) in rules() {
        let field = path.iter().fold(&mut *schema, |field, name| &mut field["properties"][name]);
        field["x-kubernetes-validations"] = rules.into();
    }
    crd
}

#[cfg(test)]
mod tests {
    use proptest::string::string_regex;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_operator_reads_every_duration_that_is_admitted(text in string_regex(&super::DURATION.replace(['^', '$'], "")).unwrap()) {
            assert!(text.is_empty() || crate::grant::parse_duration(&text).is_ok(), "{text}");
        }
    }
}
