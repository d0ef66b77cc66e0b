//! Pulls and pushes, with the user's Docker credentials.

use std::time::Duration;

use anyhow::{Context, Result};
use docker_credential::DockerCredential;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::IMAGE_LAYER_MEDIA_TYPE;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::Value;

use super::blob::{Blob, Layer};
use super::{Image, Index};
use crate::connection::is_loopback;

/// `arch` is the one to pull, of an image that has several. Only loopback is spoken to without TLS.
fn client(reference: &Reference, arch: &str) -> Client {
    let registry = reference.resolve_registry();
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    let arch = arch.to_owned();
    let config = ClientConfig {
        protocol: if is_loopback(host) {
            ClientProtocol::HttpsExcept(vec![registry.into()])
        } else {
            ClientProtocol::Https
        },
        platform_resolver: Some(Box::new(move |entries| {
            let is_it = |platform: &oci_client::manifest::Platform| {
                platform.os.to_string() == "linux" && platform.architecture.to_string() == arch
            };
            entries.iter().find(|entry| entry.platform.as_ref().is_some_and(is_it)).map(|entry| entry.digest.clone())
        })),
        // Every registry takes a blob in one request, and some take no other.
        use_monolithic_push: true,
        connect_timeout: Some(Duration::from_secs(30)),
        ..ClientConfig::default()
    };
    refit_operator::use_ring();
    Client::new(config)
}

/// With words for an error message, which say whose they are or why there are none.
fn credentials(reference: &Reference) -> (RegistryAuth, String) {
    let registry = reference.resolve_registry();
    // Docker files the credentials of its default registry, the only one with an alias, under a URL.
    let server = if registry == reference.registry() { registry.into() } else { format!("https://{registry}/v1/") };
    let (user, password) = match docker_credential::get_credential(&server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => (user, password),
        Ok(DockerCredential::IdentityToken(token)) => ("00000000-0000-0000-0000-000000000000".into(), token),
        Err(cause) => return (RegistryAuth::Anonymous, format!("with no login from Docker's config.json ({cause})")),
    };
    let whose = format!("as user {user:?}");
    (RegistryAuth::Basic(user, password), whose)
}

pub async fn pull_layers(reference: &Reference, arch: &str) -> Result<Vec<Layer>> {
    let (client, (auth, whose)) = (client(reference, arch), credentials(reference));
    let (manifest, _, config) = client.pull_manifest_and_config(reference, &auth).await.context(whose)?;
    let diff_ids = serde_json::from_str::<Value>(&config)?["rootfs"]["diff_ids"].take();
    let mut layers = Vec::new();
    for (layer, diff_id) in manifest.layers.iter().zip(serde_json::from_value::<Vec<String>>(diff_ids)?) {
        let mut bytes = Vec::new();
        client.pull_blob(reference, layer, &mut bytes).await?;
        let compression =
            ["gzip", "zstd"].iter().find(|name| layer.media_type.ends_with(**name)).map(|name| format!("+{name}"));
        let blob = Blob::new(&format!("{IMAGE_LAYER_MEDIA_TYPE}{}", compression.unwrap_or_default()), bytes);
        layers.push(Layer { blob, diff_id });
    }
    Ok(layers)
}

pub async fn push(reference: &Reference, image: &Image) -> Result<()> {
    upload(reference, image.blobs(), &image.manifest).await
}

/// The tag moves only once the image of every architecture is there.
pub async fn push_index(reference: &Reference, index: &Index) -> Result<()> {
    for image in &index.images {
        push(&reference.clone_with_digest(image.digest()), image).await?;
    }
    upload(reference, [], &index.manifest).await
}

async fn upload(reference: &Reference, blobs: impl IntoIterator<Item = &Blob>, manifest: &Blob) -> Result<()> {
    let (client, (auth, whose)) = (client(reference, ""), credentials(reference));
    let send = async {
        client.auth(reference, &auth, RegistryOperation::Push).await?;
        for blob in blobs {
            client.push_blob(reference, blob.bytes.clone(), &blob.digest()).await?;
        }
        client.push_manifest_raw(reference, manifest.bytes.clone(), manifest.media_type.parse()?).await?;
        anyhow::Ok(())
    };
    send.await.context(whose)
}
