//! `/metrics`, `/healthz` and `/readyz`. Gauges are made for each scrape, so no series outlives its subject.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use http::{StatusCode, header};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use refit_api::{Flavor, Reason};
use refit_engine::{Gauges, Span};
use strum::IntoEnumIterator;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::options::Address;
use crate::series::{Labels, Series, labels};

type Scrape = oneshot::Sender<Vec<Gauges>>;

pub(crate) struct Metrics {
    legacy: bool,
    ready: AtomicBool,
    /// What keeps the operator from acting, by its subject.
    troubles: Mutex<BTreeMap<String, String>>,
    /// Set while this replica acts.
    engine: Mutex<Option<mpsc::Sender<Scrape>>>,
    errors: Family<Labels, Counter>,
    drains: Histogram,
    reboots: Histogram,
    stages: Family<Labels, Histogram>,
}

fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(1.0, 2.0, 14))
}

impl Metrics {
    pub fn new(legacy: bool) -> Self {
        let (ready, troubles, engine, errors) = Default::default();
        Self {
            legacy,
            ready,
            troubles,
            engine,
            errors,
            drains: seconds(),
            reboots: seconds(),
            stages: Family::new_with_constructor(seconds),
        }
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    /// Logs it when it begins and when it ends.
    pub fn set_trouble(&self, subject: &str, cause: Option<String>) {
        let mut troubles = self.troubles.lock();
        match cause {
            Some(cause) if troubles.insert(subject.into(), cause.clone()).is_none() => {
                tracing::error!(cause, "unable to act")
            }
            None if troubles.remove(subject).is_some() => tracing::info!(subject, "it works again"),
            _ => {}
        }
    }

    fn readiness(&self) -> (StatusCode, String) {
        match self.troubles.lock().values().next() {
            Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause.clone()),
            None if self.ready.load(Ordering::Relaxed) => (StatusCode::OK, "ok".into()),
            None => (StatusCode::SERVICE_UNAVAILABLE, "starting".into()),
        }
    }

    pub fn scrapes(&self) -> mpsc::Receiver<Scrape> {
        let (sender, receiver) = mpsc::channel(4);
        *self.engine.lock() = Some(sender);
        receiver
    }

    pub fn count_error(&self, action: &str, code: u16) {
        self.errors.get_or_create(&labels(&[("action", action), ("code", &code.to_string())])).inc();
    }

    pub fn observe(&self, span: Span, seconds: f64) {
        match span {
            Span::Drain => self.drains.observe(seconds),
            Span::Reboot => self.reboots.observe(seconds),
            Span::Stage(stage) => self.stages.get_or_create(&labels(&[("stage", &stage.to_string())])).observe(seconds),
        }
    }

    pub async fn serve(self: &Arc<Self>, metrics: Address, probes: Address) -> Result<()> {
        let (scraped, probed) = (self.clone(), self.clone());
        let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        let scrape = move || async move { (kind, scraped.scrape().await) };
        let ready = move || async move { probed.readiness() };
        listen(metrics, Router::new().route("/metrics", get(scrape))).await.context("METRICS_PORT")?;
        listen(probes, Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready)))
            .await
            .context("PROBE_PORT")
    }

    async fn scrape(&self) -> Result<String, StatusCode> {
        let Some(engine) = self.engine.lock().clone() else { return self.text(None) };
        let (reply, answer) = oneshot::channel();
        engine.send(reply).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        match tokio::time::timeout(Duration::from_secs(5), answer).await {
            Ok(Ok(gauges)) => self.text(Some(gauges)),
            _ => Err(StatusCode::SERVICE_UNAVAILABLE),
        }
    }

    /// Only the leader has gauges.
    fn text(&self, gauges: Option<Vec<Gauges>>) -> Result<String, StatusCode> {
        let mut registry = Registry::default();
        registry.register("refit_api_errors", "Requests to the API server that failed", self.errors.clone());
        registry.register("refit_drain_duration_seconds", "From cordon to empty", self.drains.clone());
        registry.register("refit_reboot_duration_seconds", "From order to Ready", self.reboots.clone());
        registry.register("refit_stage_duration_seconds", "From order to result", self.stages.clone());
        let mut series = Series::default();
        series.set("refit_leader", "Whether this replica acts", &[], gauges.is_some().into());
        for subject in self.troubles.lock().keys() {
            series.set("refit_unable_to_act", "What keeps this replica from acting", &[("subject", subject)], 1);
        }
        for rollout in gauges.iter().flatten() {
            for reason in Reason::iter() {
                let count = rollout.waits.get(&reason).copied().unwrap_or(0);
                series.set(
                    "refit_waiting_nodes",
                    "Nodes that wait",
                    &[("rollout", &rollout.rollout), ("reason", reason.into())],
                    count,
                );
            }
            let help = "Whether the spec names packages that have been rolled back";
            series.set("refit_rolled_back", help, &[("rollout", &rollout.rollout)], rollout.is_rolled_back.into());
            let help = "Nodes that differ from packages which they have finished";
            series.set("refit_drifted_nodes", help, &[("rollout", &rollout.rollout)], rollout.drifted_nodes);
            let flavors = Flavor::ALL.into_iter().filter(|flavor| self.legacy || *flavor != Flavor::Skyhook);
            flavors.for_each(|flavor| series.add_rollout(flavor.singular(), rollout));
        }
        series.register(&mut registry);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        // The encoder gives a series with no labels a pair of empty braces.
        Ok(text.replace("{} ", " "))
    }
}

async fn listen(address: Address, router: Router) -> Result<()> {
    let listener = match address {
        Address::Off => return Ok(()),
        Address::At(address) => TcpListener::bind(address).await,
        Address::AnyHost(port) => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
            both => both,
        },
    };
    tokio::spawn(axum::serve(listener?, router).into_future());
    Ok(())
}
