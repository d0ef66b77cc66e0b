//! kubectl's connection flags.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig};
use refit_api::Duration;
use serde_json::json;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection, as in kubectl (also --server, --token, --as and the rest)")]
pub struct Connection {
    /// The kubeconfig file
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// A context of that file
    #[arg(long, global = true)]
    context: Option<String>,
    #[arg(long, global = true, hide = true)]
    cluster: Option<String>,
    #[arg(long, global = true, hide = true)]
    user: Option<String>,
    #[arg(short, long, global = true, hide = true)]
    server: Option<String>,
    #[arg(long, global = true, hide = true)]
    token: Option<String>,
    #[arg(long, global = true, hide = true)]
    certificate_authority: Option<String>,
    #[arg(long, global = true, hide = true)]
    client_certificate: Option<String>,
    #[arg(long, global = true, hide = true)]
    client_key: Option<String>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    #[arg(long, global = true, hide = true)]
    tls_server_name: Option<String>,
    #[arg(long = "as", global = true, hide = true)]
    as_user: Option<String>,
    #[arg(long, global = true, hide = true)]
    as_group: Vec<String>,
    #[arg(long, global = true, hide = true)]
    as_uid: Option<String>,
    #[arg(long, global = true, hide = true, value_parser = seconds_or_duration)]
    request_timeout: Option<Duration>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<bool>,
    /// Refit keeps no discovery cache.
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
}

fn seconds_or_duration(text: &str) -> Result<Duration, String> {
    text.parse().map(Duration::from_secs).or_else(|_| text.parse())
}

impl Connection {
    pub async fn config(&self) -> Result<kube::Config> {
        let mut config = self.base().await.context("no cluster to talk to: set KUBECONFIG or --kubeconfig")?;
        if let Some(server) = &self.server {
            config.cluster_url = server.parse().context("--server")?;
        }
        if let Some(path) = &self.certificate_authority {
            config.root_cert =
                Self::bare("https://localhost", Some(path)).await.context("--certificate-authority")?.root_cert;
            config.root_cert_file = None;
        }
        let auth = &mut config.auth_info;
        if let Some(token) = &self.token {
            *auth = kube::config::AuthInfo { token: Some(token.clone().into()), ..Default::default() };
        }
        if self.client_certificate.is_some() {
            (auth.client_certificate, auth.client_certificate_data) = (self.client_certificate.clone(), None);
        }
        if self.client_key.is_some() {
            (auth.client_key, auth.client_key_data) = (self.client_key.clone(), None);
        }
        if self.as_user.is_some() {
            (auth.impersonate, auth.impersonate_groups) = (self.as_user.clone(), Some(self.as_group.clone()));
        }
        if let Some(uid) = &self.as_uid {
            config.headers.push((http::HeaderName::from_static("impersonate-uid"), uid.parse().context("--as-uid")?));
        }
        config.accept_invalid_certs = self.insecure_skip_tls_verify.unwrap_or(config.accept_invalid_certs);
        config.disable_compression = self.disable_compression.unwrap_or(config.disable_compression);
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        if let Some(timeout) = self.request_timeout.filter(|timeout| !timeout.is_zero()) {
            let timeout = Some(timeout.into());
            (config.connect_timeout, config.read_timeout) = (timeout, timeout);
        }
        Ok(config)
    }

    async fn base(&self) -> Result<kube::Config> {
        let options =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        let chosen = options.context.is_some() || options.cluster.is_some() || options.user.is_some();
        let file = match &self.kubeconfig {
            Some(path) => Ok(Kubeconfig::read_from(path).map_err(|error| anyhow!("{error}"))?),
            None => Kubeconfig::read(),
        };
        let named = chosen || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        Ok(match (file, &self.server) {
            (Ok(file), _) => kube::Config::from_custom_kubeconfig(file, &options).await?,
            (Err(_), Some(server)) => Self::bare(server, None).await?,
            // A file that was asked for and is missing must not send the operator to the cluster it runs in.
            (Err(error), None) if named => bail!("{error}"),
            (Err(error), None) => kube::Config::incluster().map_err(|_| anyhow!("{error}"))?,
        })
    }

    async fn bare(server: &str, authority: Option<&String>) -> Result<kube::Config> {
        let file = json!({
            "current-context": "flags",
            "contexts": [{"name": "flags", "context": {"cluster": "flags"}}],
            "clusters": [{"name": "flags", "cluster": {"server": server, "certificate-authority": authority}}],
        });
        Ok(kube::Config::from_custom_kubeconfig(serde_json::from_value(file)?, &KubeConfigOptions::default()).await?)
    }
}
