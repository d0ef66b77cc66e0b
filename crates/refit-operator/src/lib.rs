//! The shell around Refit's engine: watches in, requests out. It decides nothing itself.

mod api;
mod control;
mod execute;
mod fence;
mod headway;
mod inventory;
mod leader;
mod logging;
mod metric_names;
mod metrics;
mod notify;
mod object_gates;
mod options;
mod outside;
mod prometheus;
mod series;
mod throttle;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};

pub use crate::api::{Api, Error as ApiError, Seeded, use_ring};
use crate::leader::Leadership;
pub use crate::leader::{is_leaderless, max_unavailable};
use crate::metrics::Metrics;
pub use crate::options::Options;
pub use crate::prometheus::unknown_metrics;

/// Runs until SIGTERM or SIGINT, or fails when the right to act is lost.
pub fn run(options: Options, config: kube::Config) -> LocalBoxFuture<'static, Result<()>> {
    // Boxed, so that it is compiled and optimised with this crate and not with its caller.
    Box::pin(operate(options, config))
}

async fn operate(options: Options, config: kube::Config) -> Result<()> {
    logging::start(&options);
    let settings = options.settings()?;
    let metrics = Arc::new(Metrics::new(options.publish_legacy_metrics));
    metrics.serve(options.metrics_port, options.probe_port).await?;
    let api = Api::new(config, options.max_requests)?;
    let mut leadership = Leadership::new(api.clone(), &settings, options.leader_election);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace = settings.namespace, "starting");

    let work = async {
        api.check(&settings.namespace).await?;
        metrics.set_ready();
        leadership.acquire().await;
        let api = api.clone().fenced(leadership.fence());
        tokio::select! {
            result = control::run(api, settings, metrics.clone(), options.stall_timeout.into()) => result,
            loss = leadership.keep() => Err(loss).context("stopped acting"),
        }
    };
    let result = tokio::select! {
        result = work => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // Every request is safe to cut off, so there is nothing to finish: only the lease to hand on.
    _ = tokio::time::timeout(Duration::from_secs(3), leadership.release()).await;
    tracing::info!("stopped");
    result
}
