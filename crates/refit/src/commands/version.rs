//! `refit version`.

use anyhow::{Context, Result};
use refit_api::{Duration, ImageRef};
use refit_engine::Resource;
use refit_operator::Api;
use serde_json::Value;

use crate::cli::Global;
use crate::cluster::Cluster;
use crate::output::{plain, say};

pub async fn run(global: &Global, client_only: bool, timeout: Duration) {
    let title = global.persona.title();
    say!("{title} plugin:\tv{}", env!("CARGO_PKG_VERSION"));
    if !client_only {
        let version =
            tokio::time::timeout(timeout.into(), operator_version(global)).await.context("no answer in time").flatten();
        say!("{title} operator:\t{}", plain(&version.unwrap_or_else(|why| format!("unknown ({why})"))));
    }
}

async fn operator_version(global: &Global) -> Result<String> {
    let cluster = Cluster::connect(global).await?;
    let scopes = global
        .namespace
        .as_ref()
        .map_or(vec!["nodewright/".into(), "skyhook/".into(), String::new()], |ns| vec![format!("{ns}/")]);
    for scope in scopes {
        let list = cluster.api.get(&Api::path(Resource::Deployment, &scope)).await?.unwrap_or_default();
        if let Some(version) = list["items"].as_array().into_iter().flatten().find_map(version_of) {
            return Ok(version.into());
        }
    }
    None.context("no Deployment of the operator was found")
}

fn version_of(deployment: &Value) -> Option<&str> {
    let labels = &deployment["metadata"]["labels"];
    let images =
        deployment["spec"]["template"]["spec"]["containers"].as_array()?.iter().filter_map(|c| c["image"].as_str());
    let is_ours = |text: &str| ["refit", "skyhook", "nodewright"].iter().any(|name| text.contains(name));
    let image = images.into_iter().find(|image| is_ours(image));
    let tag = image.and_then(|image| ImageRef::parse(image).tag).filter(|tag| *tag != "latest");
    labels["app.kubernetes.io/version"].as_str().filter(|_| image.is_some() || is_ours(&labels.to_string())).or(tag)
}
