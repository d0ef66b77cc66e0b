//! The CRDs: structural schemas, generated from the types.

use std::sync::OnceLock;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::constraints::{constrain_policy, constrain_rollout};
use super::{Kind, PolicySpec, Spec, Status};

pub(super) fn schema(kind: Kind) -> &'static Value {
    static SCHEMAS: [OnceLock<Value>; 4] = [const { OnceLock::new() }; 4];
    let index = Kind::ALL.iter().position(|other| *other == kind).expect("ALL lists every kind");
    SCHEMAS[index].get_or_init(|| match kind {
        Kind::Rollout(flavor) => {
            let mut root = object(generate::<Spec>());
            root["properties"]["status"] = generate::<Status>();
            constrain_rollout(root, flavor)
        }
        Kind::Policy(_) => constrain_policy(object(generate::<PolicySpec>())),
    })
}

fn crd(kind: Kind) -> Value {
    let mut version =
        json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": kind.schema()}});
    if let Kind::Rollout(_) = kind {
        let columns = [
            ("Status", "string", ".status.status"),
            ("Priority", "integer", ".spec.priority"),
            ("Age", "date", ".metadata.creationTimestamp"),
            ("Nodes In-Progress", "integer", ".status.nodesInProgress"),
            ("Complete Nodes", "string", ".status.completeNodes"),
            ("Packages", "string", ".status.packageList"),
            ("Policy", "string", ".spec.deploymentPolicy"),
        ];
        version["subresources"] = json!({"status": {}});
        version["additionalPrinterColumns"] =
            columns.iter().map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path})).collect();
    }
    let (group, kind, plural) = (kind.flavor().group(), kind.name(), kind.plural());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {
                "kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": kind.to_lowercase(),
            },
            "versions": [version],
        },
    })
}

pub fn crds() -> Vec<Value> {
    Kind::ALL.into_iter().map(crd).collect()
}

fn generate<T: schemars::JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// No field is nullable, so that the API server drops a null as if the field were left out.
fn make_structural(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(mut choices)) = keywords.remove("anyOf")
        && let Value::Object(first) = choices.swap_remove(0)
    {
        first.into_iter().for_each(|(keyword, value)| _ = keywords.entry(keyword).or_insert(value));
    }
    keywords.retain(|keyword, value| !matches!(keyword.as_str(), "$schema" | "title" | "nullable") && !value.is_null());
    if let Some(Value::Array(names)) = keywords.get_mut("enum") {
        names.retain(|name| !name.is_null());
    }
    if keywords.get("type").is_some_and(|kind| kind == "integer") {
        let narrow = keywords.insert("format".into(), "int64".into()).is_some_and(|old| old == "uint32");
        if narrow {
            keywords.entry("maximum").or_insert(i32::MAX.into());
        }
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}

fn object(spec: Value) -> Value {
    json!({"type": "object", "description": spec["description"], "properties": {
        "apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}, "spec": spec,
    }})
}
