use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A label selector, as in a Deployment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    /// Labels that a pod must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements, all of which a pod must meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label.
    key: String,
    /// In, NotIn, Exists or DoesNotExist.
    operator: Operator,
    /// The values, for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// One of the labels that every pod that matches has.
    pub fn required_label(&self) -> Option<(&str, &str)> {
        self.match_labels.iter().next().map(|(key, value)| (&**key, &**value))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|Requirement { key, operator, values }| {
                let found = labels.get(key);
                let listed = values.iter().any(|value| found == Some(value));
                match operator {
                    Operator::In => listed,
                    Operator::NotIn => !listed,
                    Operator::Exists => found.is_some(),
                    Operator::DoesNotExist => found.is_none(),
                }
            })
    }
}

/// A pod's labels in one allocation, since every pod of the cluster is cached. No label contains `,` or `=`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|pair| pair.split_once('='))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut text = String::new();
        pairs.into_iter().for_each(|(key, value)| text.extend([key.as_ref(), "=", value.as_ref(), ","]));
        Self(text.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;
    use proptest::collection::{btree_map, vec};

    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn it_selects_what_kube_selects(
            labels in btree_map("[ab]{1,2}", "[xy]?", 0..4),
            wanted in btree_map("[ab]", "[xy]?", 0..2),
            rules in vec(("[ab]{1,2}", "In|NotIn|Exists|DoesNotExist", vec("[xy]?", 1..3)), 0..3),
        ) {
            let rules = rules.into_iter().map(|(key, operator, values)| {
                serde_json::json!({"key": key, "values": if operator.ends_with("In") { values } else { Default::default() }, "operator": operator})
            });
            let json = serde_json::json!({"matchLabels": wanted, "matchExpressions": rules.collect::<Vec<_>>()});
            let theirs: k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector = serde_json::from_value(json.clone()).unwrap();
            let ours: Selector = serde_json::from_value(json).unwrap();
            assert_eq!(ours.matches(&labels.iter().collect()), kube::core::Selector::try_from(theirs).unwrap().matches(&labels));
        }
    }
}
