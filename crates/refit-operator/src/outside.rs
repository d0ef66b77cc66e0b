//! What calls to services outside the cluster need: a client, and Secrets.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use refit_api::SecretKey;

use crate::api::Api;

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn secret(api: &Api, namespace: &str, SecretKey { name, key }: &SecretKey) -> Result<String> {
    let stored = api.get(&Api::path_of(["", "v1", "secrets"], &format!("{namespace}/{name}"))).await?;
    let stored: Secret =
        serde_json::from_value(stored.with_context(|| format!("Secret {namespace}/{name} does not exist"))?)?;
    let bytes =
        stored.data.and_then(|mut data| data.remove(key)).with_context(|| format!("Secret {name} has no key {key}"))?;
    Ok(String::from_utf8_lossy(&bytes.0).trim().into())
}

/// Follows no redirect, which could carry a token or a message elsewhere. Needs no system certificates with its own.
pub(crate) fn http_client(url: &str, authority: Option<&str>) -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    Ok(match authority {
        Some(pem) => builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.as_bytes())?),
        None if url.starts_with("http://") => builder.tls_certs_only([]),
        None => builder,
    }
    .build()?)
}
