//! Pulls and pushes, with the user's Docker credentials.

use anyhow::Result;
use docker_credential::DockerCredential;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{IMAGE_LAYER_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::Value;

use super::blob::Blob;

fn client(reference: &Reference, arch: &str) -> (Client, RegistryAuth) {
    let registry = reference.resolve_registry();
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    let loopback = host == "localhost"
        || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let arch = arch.to_owned();
    let config = ClientConfig {
        protocol: if loopback { ClientProtocol::HttpsExcept(vec![registry.into()]) } else { ClientProtocol::Https },
        platform_resolver: Some(Box::new(move |entries| {
            let is_it = |platform: &oci_client::manifest::Platform| {
                platform.os.to_string() == "linux" && platform.architecture.to_string() == arch
            };
            entries.iter().find(|entry| entry.platform.as_ref().is_some_and(is_it)).map(|entry| entry.digest.clone())
        })),
        ..ClientConfig::default()
    };
    // Docker files the credentials of its default registry, the only one with an alias, under a URL.
    let server = if registry == reference.registry() { registry.into() } else { format!("https://{registry}/v1/") };
    let auth = match docker_credential::get_credential(&server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => RegistryAuth::Basic(user, password),
        Ok(DockerCredential::IdentityToken(token)) => {
            RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".into(), token)
        }
        Err(_) => RegistryAuth::Anonymous,
    };
    refit_operator::use_ring();
    (Client::new(config), auth)
}

/// The layers of an image, and the digests of their contents.
pub(super) async fn pull_layers(reference: &Reference, arch: &str) -> Result<(Vec<Blob>, Vec<Value>)> {
    let (client, auth) = client(reference, arch);
    let (manifest, _, config) = client.pull_manifest_and_config(reference, &auth).await?;
    let mut layers = Vec::new();
    for layer in &manifest.layers {
        let mut bytes = Vec::new();
        client.pull_blob(reference, layer, &mut bytes).await?;
        let compression =
            ["gzip", "zstd"].iter().find(|name| layer.media_type.ends_with(**name)).map(|name| format!("+{name}"));
        layers.push(Blob::new(&format!("{IMAGE_LAYER_MEDIA_TYPE}{}", compression.unwrap_or_default()), bytes));
    }
    Ok((layers, serde_json::from_value(serde_json::from_str::<Value>(&config)?["rootfs"]["diff_ids"].take())?))
}

pub(super) async fn push(reference: &Reference, arch: &str, manifest: &Blob, blobs: &[Blob]) -> Result<()> {
    let (client, auth) = client(reference, arch);
    client.auth(reference, &auth, RegistryOperation::Push).await?;
    for blob in blobs {
        client.push_blob(reference, blob.bytes.clone(), &blob.digest()).await?;
    }
    client.push_manifest_raw(reference, manifest.bytes.clone(), OCI_IMAGE_MEDIA_TYPE.parse()?).await?;
    Ok(())
}
