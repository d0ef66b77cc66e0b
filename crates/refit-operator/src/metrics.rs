//! `/metrics`, `/healthz` and `/readyz`. Gauges are made for each scrape, so no series outlives its subject.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use refit_api::{Flavor, Progress, Reason, Stage, State};
use refit_engine::{Gauges, Span};
use strum::IntoEnumIterator;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::options::Address;

type Labels = Vec<(String, String)>;
type Scrape = oneshot::Sender<Vec<Gauges>>;

pub(crate) struct Metrics {
    legacy: bool,
    ready: AtomicBool,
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

/// Label values are users' text, and the encoder writes them as they are.
fn labels(pairs: &[(&str, &str)]) -> Labels {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.iter().map(|(name, value)| (name.to_string(), escape(value))).collect()
}

impl Metrics {
    pub fn new(legacy: bool) -> Self {
        let (ready, engine, errors) = Default::default();
        Self {
            legacy,
            ready,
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

    pub fn scrapes(&self) -> mpsc::Receiver<Scrape> {
        let (sender, receiver) = mpsc::channel(4);
        *self.engine.lock().expect("no holder panics") = Some(sender);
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
        let scrape =
            move || async move { (kind, scraped.text(scraped.gauges().await.ok_or(StatusCode::SERVICE_UNAVAILABLE))) };
        let ready = move || async move {
            if probed.ready.load(Ordering::Relaxed) {
                (StatusCode::OK, "ok")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, "starting")
            }
        };
        listen(metrics, Router::new().route("/metrics", get(scrape))).await.context("METRICS_PORT")?;
        listen(probes, Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready)))
            .await
            .context("PROBE_PORT")
    }

    async fn gauges(&self) -> Option<Option<Vec<Gauges>>> {
        let Some(engine) = self.engine.lock().expect("no holder panics").clone() else { return Some(None) };
        let (reply, answer) = oneshot::channel();
        engine.send(reply).await.ok()?;
        tokio::time::timeout(Duration::from_secs(5), answer).await.ok()?.ok().map(Some)
    }

    fn text(&self, gauges: Result<Option<Vec<Gauges>>, StatusCode>) -> Result<String, StatusCode> {
        let gauges = gauges?;
        let mut registry = Registry::default();
        registry.register("refit_api_errors", "Requests to the API server that failed", self.errors.clone());
        registry.register("refit_drain_duration_seconds", "From cordon to empty", self.drains.clone());
        registry.register("refit_reboot_duration_seconds", "From order to Ready", self.reboots.clone());
        registry.register("refit_stage_duration_seconds", "From order to result", self.stages.clone());
        let mut series = Series::default();
        series.set("refit_leader", "Whether this replica acts", &[], gauges.is_some().into());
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
            let flavors = Flavor::ALL.into_iter().filter(|flavor| self.legacy || *flavor != Flavor::Skyhook);
            flavors.for_each(|flavor| series.add_rollout(flavor.singular(), rollout));
        }
        series.0.into_iter().for_each(|(name, (help, family))| registry.register(name, help, family));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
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

#[derive(Default)]
struct Series(BTreeMap<String, (&'static str, Family<Labels, Gauge>)>);

impl Series {
    fn set(&mut self, name: &str, help: &'static str, pairs: &[(&str, &str)], value: usize) {
        let (_, family) = self.0.entry(name.into()).or_insert_with(|| (help, Family::default()));
        family.get_or_create(&labels(pairs)).set(value as i64);
    }

    fn add_rollout(&mut self, prefix: &str, gauges: &Gauges) {
        let name_label = format!("{prefix}_name");
        let mut set = |name: &str, help, pairs: &[(&str, &str)], value| {
            self.set(&format!("{prefix}_{name}"), help, &[&[(&*name_label, &*gauges.rollout)], pairs].concat(), value);
        };
        for progress in Progress::iter() {
            let status = [("status", progress.into())];
            set("status", "The rollout's status", &status, (gauges.status == progress).into());
            set("node_status_count", "Nodes by status", &status, gauges.nodes.get(&progress).copied().unwrap_or(0));
        }
        set("node_target_count", "Selected nodes", &[], gauges.nodes.values().sum());
        for package in &gauges.packages {
            let of = [("package_name", &*package.name), ("package_version", &*package.version)];
            for state in State::iter() {
                let count = package.entries.iter().filter(|entry| entry.1 == state).count();
                set(
                    "package_state_count",
                    "Nodes by the package's state",
                    &[of[0], of[1], ("state", &state.to_string())],
                    count,
                );
            }
            for stage in Stage::iter() {
                let count = package.entries.iter().filter(|entry| entry.0 == stage).count();
                set(
                    "package_stage_count",
                    "Nodes by the package's stage",
                    &[of[0], of[1], ("stage", &stage.to_string())],
                    count,
                );
            }
            set(
                "package_restarts_count",
                "Restarts over all nodes",
                &of,
                package.entries.iter().map(|entry| entry.2 as usize).sum(),
            );
        }
        for (name, strategy, status) in &gauges.compartments {
            let of = [
                ("policy_name", gauges.policy.as_deref().unwrap_or("legacy")),
                ("compartment_name", name),
                ("strategy", strategy),
            ];
            let batch = status.batch_state.clone().unwrap_or_default();
            set("rollout_matched_nodes", "Nodes in the compartment", &of, status.matched);
            set("rollout_ceiling", "The most nodes of a batch", &of, status.ceiling);
            set("rollout_in_progress", "Nodes in progress", &of, status.in_progress);
            set("rollout_completed", "Finished nodes", &of, status.completed);
            set("rollout_progress_percent", "Finished nodes, in percent", &of, status.progress_percent);
            set("rollout_current_batch", "The number of the batch", &of, batch.current_batch as usize);
            set("rollout_consecutive_failures", "Failed batches in a row", &of, batch.consecutive_failures as usize);
            set("rollout_should_stop", "Whether failures have stopped the compartment", &of, batch.should_stop.into());
        }
    }
}
