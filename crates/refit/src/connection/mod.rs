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
    #[arg(long, global = true, value_hint = clap::ValueHint::FilePath)]
    kubeconfig: Option<String>,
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
        config.tls_server_name = given(&self.tls_server_name).or(given(&config.tls_server_name));
        if let Some(timeout) = self.request_timeout.and_then(Duration::non_zero) {
            let timeout = Some(timeout.into());
            (config.connect_timeout, config.read_timeout) = (timeout, timeout);
        }
        Ok(config)
    }

    fn base(&self) -> Result<kube::Config> {
        let path = given(&self.kubeconfig).map(PathBuf::from);
        let [context, cluster, user] = [&self.context, &self.cluster, &self.user].map(given);
        let file = kubeconfig::read(path.as_deref())?;
        let (mut cluster, user) = kubeconfig::choose(file, context.as_deref(), cluster.as_deref(), user.as_deref())?;
        self.override_cluster(&mut cluster);
        // A file that was asked for and is missing must not send the operator to the cluster that it runs in.
        let is_named = path.is_some() || !kubeconfig::listed().is_empty() || context.is_some();
        if cluster.server.is_some() || is_named {
            return kubeconfig::config(&cluster, user);
        }
        kube::Config::incluster().ok().context("~/.kube/config names no server")
    }

    fn override_cluster(&self, cluster: &mut Cluster) {
        cluster.server = given(&self.server).or(given(&cluster.server));
        if let Some(path) = given(&self.certificate_authority) {
            cluster.certificate_authority = Some(path);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
    }

    fn override_user(&self, user: &mut AuthInfo) {
        if let Some(token) = given(&self.token) {
            user.token = Some(token.into());
            (user.exec, user.auth_provider, user.username) = (None, None, None);
        }
        if let Some(path) = given(&self.client_certificate) {
            (user.client_certificate, user.client_certificate_data) = (Some(path), None);
        }
        if let Some(path) = given(&self.client_key) {
            (user.client_key, user.client_key_data) = (Some(path), None);
        }
        user.impersonate = given(&self.as_user).or(user.impersonate.take());
        user.impersonate_uid = given(&self.as_uid).or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
    }
}

/// To kubectl, an empty flag or field is one that was left out.
fn given(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}
