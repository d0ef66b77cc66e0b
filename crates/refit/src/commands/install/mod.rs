//! `refit crds` and `refit install`.

mod images;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cli::{Global, InstallArgs};
use crate::image::{Index, registry};
use crate::input::yaml;
use crate::output::{self, Format, say};

/// The chart, rendered with placeholders. A test keeps the two alike.
const RENDERED: &str = include_str!("../../../assets/install.yaml");

pub fn print(objects: &[Value], format: Format) -> Result<()> {
    if format == Format::Json {
        return format.structured(&json!({"apiVersion": "v1", "kind": "List", "items": objects})).map(drop);
    }
    objects.iter().try_for_each(|object| output::yaml(object).map(|text| say!("---\n{text}")))
}

pub async fn run(global: &Global, arguments: &InstallArgs) -> Result<()> {
    let namespace = global.namespace.as_deref().unwrap_or(super::DEFAULT_NAMESPACE);
    ensure!(namespace != "default", "the operator runs privileged pods, so it needs a namespace of its own");
    ensure!(
        is_namespace(namespace),
        "{namespace:?} cannot name a namespace: use lower-case letters, digits and dashes"
    );
    let mut objects: Vec<_> = yaml::documents(RENDERED)?.into_iter().map(|document| document.value).collect();
    let deployment = objects.iter_mut().find(|object| object["kind"] == "Deployment");
    let pod = &mut deployment.expect("the chart has one")["spec"]["template"]["spec"];
    if let Some(secret) = &arguments.pull_secret {
        use_pull_secret(pod, secret);
    }

    let (mut image, mut agent_image) = (arguments.image.clone(), arguments.agent_image.clone());
    if let Some(registry) = &arguments.push {
        let images = images::build()?;
        image = push(registry, "refit", &images.operator, global.dry_run).await?;
        agent_image = push(registry, "refit-agent", &images.agent, global.dry_run).await?;
        if let [only] = images.architectures[..] {
            eprintln!("The images run on {only} nodes only");
            pod["nodeSelector"]["kubernetes.io/arch"] = only.into();
        }
    }

    let fillings = [("the-namespace", namespace), ("the-operator:image", &image), ("the-agent:image", &agent_image)];
    objects.iter_mut().for_each(|object| fill(object, &fillings));
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}});
    print(&[refit_api::crds(), vec![home], objects].concat(), global.output)
}

fn is_namespace(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && refit_placement::is_subdomain(name)
}

/// Returns the image's name with its digest, so that a new build under the same tag replaces the pods.
async fn push(registry: &str, name: &str, index: &Index, dry_run: bool) -> Result<String> {
    let tagged = format!("{}/{name}:{}", registry.trim_end_matches('/'), env!("CARGO_PKG_VERSION"));
    let reference = tagged.parse().with_context(|| {
        format!("--push takes a registry and a path, such as registry.example.com/ops, and not {registry:?}")
    })?;
    let pinned = format!("{tagged}@{}", index.digest());
    if dry_run {
        eprintln!("[dry-run] Would push {pinned}");
    } else {
        registry::push_index(&reference, index).await.with_context(|| format!("cannot push {tagged}"))?;
        eprintln!("Pushed {pinned}");
    }
    Ok(pinned)
}

/// As the chart's `imagePullSecret` does.
fn use_pull_secret(pod: &mut Value, secret: &str) {
    pod["imagePullSecrets"] = json!([{"name": secret}]);
    if let Some(variables) = pod["containers"][0]["env"].as_array_mut() {
        variables.push(json!({"name": "IMAGE_PULL_SECRET", "value": secret}));
    }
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
