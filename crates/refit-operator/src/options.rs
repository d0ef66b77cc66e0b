//! The operator's flags. Each is also a variable, under Skyhook's name where it has one.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Result, ensure};
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use refit_api::{Duration, Limit};
use refit_engine::Settings;
use refit_placement::Taint;

#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// The agent's image, with a tag or digest
    #[arg(long, env = "AGENT_IMAGE")]
    agent_image: String,
    /// A Secret for pulling package and agent images
    #[arg(long, env = "IMAGE_PULL_SECRET", default_value = "", hide_default_value = true)]
    image_pull_secret: String,
    /// For all package pods [default: Always for a package's tag, else IfNotPresent]
    #[arg(long, env = "IMAGE_PULL_POLICY", hide_possible_values = true)]
    #[arg(value_parser = ["Always", "IfNotPresent", "Never", ""])]
    image_pull_policy: Option<String>,
    /// A PriorityClass for package pods; with system-node-critical the kubelet makes room for them
    #[arg(long, env = "PACKAGE_PRIORITY_CLASS", default_value = "", hide_default_value = true)]
    package_priority_class: String,
    /// Where packages, flags and history are kept on a host
    #[arg(long, env = "COPY_DIR_ROOT", default_value = "/var/lib/skyhook")]
    copy_dir_root: String,
    /// Where step logs are kept on a host
    #[arg(long, env = "AGENT_LOG_ROOT", default_value = "/var/log/skyhook")]
    agent_log_root: String,
    /// Install again after a reboot that no rollout asked for
    #[arg(long, env = "REAPPLY_ON_REBOOT", default_value = "false", action = Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    reapply_on_reboot: bool,
    /// As key=value:Effect [default: <API group>=runtime-required:NoSchedule]
    #[arg(long, env = "RUNTIME_REQUIRED_TAINT")]
    runtime_required_taint: Option<Taint>,
    /// The most nodes of the cluster that may be unavailable, as a count or a percentage
    #[arg(long, env = "MAX_UNAVAILABLE", default_value = "", hide_default_value = true)]
    max_unavailable: String,
    /// The time for one attempt at a NodeWright's stage; 0 means no limit
    #[arg(long, env = "JOB_STAGE_TIMEOUT", default_value = "1h")]
    job_stage_timeout: Duration,
    /// How often a NodeWright's stage is tried again
    #[arg(long, env = "JOB_BACKOFF_LIMIT", default_value = "3")]
    job_backoff_limit: u32,
    /// How long succeeded pods stay [default: 1h for a NodeWright, 0 for a Skyhook]
    #[arg(long, env = "JOB_TTL_SUCCEEDED")]
    job_ttl_succeeded: Option<Duration>,
    /// How long a NodeWright's failed pods stay, and its failed stage rests
    #[arg(long, env = "JOB_TTL_FAILED", default_value = "24h")]
    job_ttl_failed: Duration,
    /// Where /metrics is served, as host:port or :port; 0 turns it off
    #[arg(long, env = "METRICS_PORT", default_value = ":8080", value_parser = address)]
    pub(crate) metrics_port: Address,
    /// Where /healthz and /readyz are served
    #[arg(long, env = "PROBE_PORT", default_value = ":8081", value_parser = address)]
    pub(crate) probe_port: Address,
    /// Serve the skyhook_ metrics beside the nodewright_ ones
    #[arg(long, env = "PUBLISH_LEGACY_METRICS", default_value = "true", action = Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub(crate) publish_legacy_metrics: bool,
    /// Act only while holding the lease
    #[arg(long, env = "LEADER_ELECTION", default_value = "false", action = Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub(crate) leader_election: bool,
    /// The most requests in flight to the API server
    #[arg(long, env = "MAX_REQUESTS", default_value = "32", value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) max_requests: u16,
    /// Give up the lease and exit when a list or a watch has been stuck for this long
    #[arg(long, env = "STALL_TIMEOUT", default_value = "2m")]
    pub(crate) stall_timeout: Duration,
    /// error, warn, info or debug
    #[arg(long, env = "LOG_LEVEL", default_value = "info", value_parser = level)]
    pub(crate) log_level: tracing::Level,
    /// The shape of log lines
    #[arg(long, env = "LOG_ENCODER", default_value = "json", value_parser = ["json", "console"])]
    pub(crate) log_encoder: String,
    /// The shape of their times
    #[arg(long, env = "LOG_TIME_ENCODER", default_value = "rfc3339")]
    #[arg(value_parser = ["rfc3339", "rfc3339nano", "iso8601", "millis", "nano", "nanos", "epoch"])]
    pub(crate) log_time_encoder: String,
    #[command(flatten)]
    unused: Unused,
    /// For package pods, ConfigMaps and the lease. The command line sets it from `--namespace`.
    #[arg(skip)]
    pub namespace: String,
}

/// Upstream's settings for things that Refit does not have: polling, pause containers, webhooks, a mirror.
#[derive(Debug, Clone, clap::Args)]
struct Unused {
    #[arg(long, hide = true)]
    default_interval: Option<String>,
    #[arg(long, hide = true)]
    pause_image: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1)]
    enable_webhooks: Option<String>,
    #[arg(long, hide = true)]
    webhook_secret_name: Option<String>,
    #[arg(long, hide = true)]
    webhook_service_name: Option<String>,
    #[arg(long, hide = true)]
    log_stack_trace_level: Option<String>,
    #[arg(long, hide = true)]
    legacy_cleanup_delay: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Address {
    Off,
    AnyHost(u16),
    At(SocketAddr),
}

fn address(text: &str) -> Result<Address, String> {
    let address = match text.strip_prefix(':') {
        _ if text == "0" => Some(Address::Off),
        Some(port) => port.parse().ok().map(Address::AnyHost),
        None => text.to_socket_addrs().ok().and_then(|mut found| found.next()).map(Address::At),
    };
    address.ok_or_else(|| "write host:port or :port".into())
}

fn level(text: &str) -> Result<tracing::Level, String> {
    match text {
        "panic" => Ok(tracing::Level::ERROR),
        _ if text.parse::<u8>().is_ok() => Ok(tracing::Level::DEBUG),
        _ => text.parse().map_err(|_| "write error, warn, info or debug".into()),
    }
}

impl Options {
    pub(crate) fn settings(&self) -> Result<Settings> {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        ensure!(self.agent_image.contains(':'), "AGENT_IMAGE {:?} has no tag or digest", self.agent_image);
        ensure!(self.copy_dir_root.starts_with('/'), "COPY_DIR_ROOT {:?} is not an absolute path", self.copy_dir_root);
        if let Some(Taint { key, .. }) = &self.runtime_required_taint {
            let fits = !key.contains('/') && key.len() <= 53;
            ensure!(
                fits,
                "RUNTIME_REQUIRED_TAINT: the key {key:?} has a / or over 53 characters, \
                 so it cannot be part of an annotation's name"
            );
        }
        ensure!(self.stall_timeout.secs() >= 2, "STALL_TIMEOUT must be at least 2s");
        let limit = given(&self.max_unavailable).map(|text| text.parse::<Limit>()).transpose();
        Ok(Settings {
            namespace: self.namespace.clone(),
            agent_image: self.agent_image.clone(),
            image_pull_secret: given(&self.image_pull_secret),
            image_pull_policy: self.image_pull_policy.as_deref().and_then(given),
            priority_class: given(&self.package_priority_class),
            copy_dir_root: self.copy_dir_root.clone(),
            agent_log_root: self.agent_log_root.clone(),
            reapply_on_reboot: self.reapply_on_reboot,
            runtime_required_taint: self.runtime_required_taint.clone(),
            max_unavailable: limit.map_err(|cause| anyhow::anyhow!("MAX_UNAVAILABLE: {cause}"))?,
            stage_timeout: self.job_stage_timeout,
            backoff_limit: self.job_backoff_limit,
            keep_succeeded: self.job_ttl_succeeded,
            keep_failed: self.job_ttl_failed,
        })
    }
}
