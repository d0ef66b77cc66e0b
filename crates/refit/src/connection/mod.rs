//! kubectl's connection flags, laid over the kubeconfig as kubectl lays them.

mod kubeconfig;
mod proxy;

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::config::{AuthInfo, Cluster};
use refit_api::Duration;

pub use self::proxy::is_loopback;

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
    pub fn config(&self) -> Result<kube::Config> {
        let mut config = self.base().context("no cluster to talk to: set KUBECONFIG or --kubeconfig")?;
        self.override_user(&mut config.auth_info);
        config.accept_invalid_certs = self.insecure_skip_tls_verify.unwrap_or(config.accept_invalid_certs);
        config.disable_compression = self.disable_compression.unwrap_or(config.disable_compression);
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        if let Some(timeout) = self.request_timeout.filter(|timeout| !timeout.is_zero()) {
            let timeout = Some(timeout.into());
            (config.connect_timeout, config.read_timeout) = (timeout, timeout);
        }
        Ok(config)
    }

    fn base(&self) -> Result<kube::Config> {
        let file = kubeconfig::read(self.kubeconfig.as_deref())?;
        let [context, cluster, user] = [&self.context, &self.cluster, &self.user].map(Option::as_deref);
        let (mut cluster, user) = kubeconfig::choose(file, context, cluster, user)?;
        self.override_cluster(&mut cluster);
        // A file that was asked for and is missing must not send the operator to the cluster that it runs in.
        let is_named = self.kubeconfig.is_some() || !kubeconfig::listed().is_empty() || context.is_some();
        if cluster.server.is_some() || is_named {
            return kubeconfig::config(&cluster, user);
        }
        kube::Config::incluster().ok().context("~/.kube/config names no server")
    }

    fn override_cluster(&self, cluster: &mut Cluster) {
        if self.server.is_some() {
            cluster.server = self.server.clone();
        }
        if self.certificate_authority.is_some() {
            cluster.certificate_authority = self.certificate_authority.clone();
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
    }

    fn override_user(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            *user = AuthInfo { token: Some(token.clone().into()), ..AuthInfo::default() };
        }
        if self.client_certificate.is_some() {
            (user.client_certificate, user.client_certificate_data) = (self.client_certificate.clone(), None);
        }
        if self.client_key.is_some() {
            (user.client_key, user.client_key_data) = (self.client_key.clone(), None);
        }
        if self.as_user.is_some() {
            (user.impersonate, user.impersonate_groups) = (self.as_user.clone(), Some(self.as_group.clone()));
        }
        if self.as_uid.is_some() {
            user.impersonate_uid = self.as_uid.clone();
        }
    }
}
