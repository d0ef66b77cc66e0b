//! From kubeconfig files to a client's settings.
//!
//! kube's own loader differs from kubectl: it fails on a missing file in `KUBECONFIG` and on an empty entry in
//! `NO_PROXY`, and takes an empty `current-context` for a name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, Kubeconfig};

use super::given;

/// The files that `KUBECONFIG` names.
pub(super) fn listed() -> Vec<PathBuf> {
    let paths = std::env::var_os("KUBECONFIG").unwrap_or_default();
    std::env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// The given file; or else those of `KUBECONFIG` or the home folder that exist, of which the first wins.
pub(super) fn read(given: Option<&Path>) -> Result<Kubeconfig> {
    let mut paths = listed();
    if paths.is_empty() {
        paths.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
    }
    paths.retain(|path| path.exists());
    let mut merged = Kubeconfig::default();
    for path in given.map_or(paths, |path| vec![path.into()]) {
        // The error's causes would repeat it, and quote lines that may hold credentials.
        let mut file = Kubeconfig::read_from(&path).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        file.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(file)?;
    }
    Ok(merged)
}

/// The context's cluster and user, or those that are named. Either is empty if nothing names one.
pub(super) fn choose(
    file: Kubeconfig,
    context: Option<&str>,
    cluster: Option<&str>,
    user: Option<&str>,
) -> Result<(Cluster, AuthInfo)> {
    let mut chosen = kube::config::Context::default();
    if let Some(name) = context.or(file.current_context.as_deref()) {
        let found = file.contexts.into_iter().find(|entry| entry.name == name);
        chosen = found.with_context(|| format!("there is no context {name:?}"))?.context.unwrap_or_default();
    }
    let (cluster_name, user_name) = (cluster.unwrap_or(&chosen.cluster), user.or(chosen.user.as_deref()));
    let found_cluster = file.clusters.into_iter().find(|entry| entry.name == cluster_name);
    let found_user = file.auth_infos.into_iter().find(|entry| Some(&*entry.name) == user_name);
    ensure!(found_cluster.is_some() || cluster.is_none(), "there is no cluster {cluster_name:?}");
    ensure!(found_user.is_some() || user.is_none(), "there is no user {:?}", user.unwrap_or_default());
    Ok((
        found_cluster.and_then(|entry| entry.cluster).unwrap_or_default(),
        found_user.and_then(|entry| entry.auth_info).unwrap_or_default(),
    ))
}

pub(super) fn config(cluster: &Cluster, mut user: AuthInfo) -> Result<kube::Config> {
    let server = cluster.server.as_deref().context("the kubeconfig is missing, or names no server")?;
    ensure!(server.contains("://"), "the server {server:?} lacks https://");
    let mut config = kube::Config::new(server.parse().with_context(|| format!("{server:?} is not a URL"))?);
    config.root_cert = authorities(cluster).context("cannot read the certificate authority")?;
    config.proxy_url = super::proxy::choose(given(&cluster.proxy_url), &config.cluster_url)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name.clone();
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(cluster.try_into()?);
    }
    config.auth_info = without_empty_fields(&user)?;
    Ok(config)
}

fn without_empty_fields(user: &AuthInfo) -> Result<AuthInfo> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(user)?)?;
    fields.retain(|_, value| value != "");
    // The plugin has a field that is never serialised.
    Ok(AuthInfo { exec: user.exec.clone(), ..serde_json::from_value(fields.into())? })
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let text = match (given(&cluster.certificate_authority_data), given(&cluster.certificate_authority)) {
        (Some(data), _) => BASE64_STANDARD.decode(String::from_iter(data.split_whitespace()))?,
        (None, Some(path)) => std::fs::read(&path).context(path)?,
        (None, None) => return Ok(None),
    };
    let certificates = pem::parse_many(text)?.into_iter().filter(|block| block.tag() == "CERTIFICATE");
    Ok(Some(certificates.map(pem::Pem::into_contents).collect()))
}
