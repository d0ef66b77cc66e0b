//! `refit crds` and `refit install`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::cli::Global;
use crate::output::{Format, say, yaml};

/// The chart, rendered with placeholders. A test keeps the two alike.
const RENDERED: &str = include_str!("../../assets/install.yaml");

pub fn print(objects: &[Value], format: Format) -> Result<()> {
    if format == Format::Json {
        return format.structured(&json!({"apiVersion": "v1", "kind": "List", "items": objects})).map(drop);
    }
    objects.iter().try_for_each(|object| yaml(object).map(|text| say!("---\n{text}")))
}

pub fn run(global: &Global, image: &str, agent_image: &str) -> Result<()> {
    let namespace = global.namespace.as_deref().unwrap_or(super::DEFAULT_NAMESPACE);
    ensure!(namespace != "default", "the operator runs privileged pods, so it needs a namespace of its own");
    let mut objects: Vec<Value> = serde_saphyr::from_str_multiple(RENDERED)?;
    let fillings = [("the-namespace", namespace), ("the-operator:image", image), ("the-agent:image", agent_image)];
    objects.iter_mut().for_each(|object| fill(object, &fillings));
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}});
    print(&[refit_api::crds(), vec![home], objects].concat(), global.output)
}

fn fill(value: &mut Value, fillings: &[(&str, &str)]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, fillings)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, fillings)),
        _ => {
            if let Some((_, filling)) = fillings.iter().find(|(placeholder, _)| value == placeholder) {
                *value = (*filling).into();
            }
        }
    }
}
