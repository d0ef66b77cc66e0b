//! The loop that feeds the engine and starts its tasks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use refit_engine::{Engine, Resource, Settings};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use crate::api::Api;
use crate::execute::Executor;
use crate::inventory::Change;
use crate::metrics::Metrics;
use crate::watch::{Watch, watch};

/// Changes that arrive this close together share a decision, and often a write.
const GATHER: Duration = Duration::from_millis(15);
/// Guards against a step of the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// How often a silent watch is started again.
const RESTART_INTERVAL: SignedDuration = SignedDuration::from_secs(15);
const QUEUE: usize = 256;

pub(crate) async fn run(api: Api, settings: Settings, metrics: Arc<Metrics>, stall_timeout: Duration) -> Result<()> {
    let (sender, mut changes) = mpsc::channel(QUEUE);
    let mut watches = JoinSet::new();
    let restart_nodes = Arc::new(Notify::new());
    for resource in Resource::all() {
        let restart = if resource == Resource::Node { restart_nodes.clone() } else { Arc::default() };
        let (api, namespace, changes, metrics) =
            (api.clone(), settings.namespace.clone(), sender.clone(), metrics.clone());
        watches.spawn(watch(Watch { api, resource, namespace, changes, restart, metrics, stall_timeout }));
    }
    let executor = Arc::new(Executor::new(api, &settings.namespace, metrics.clone()));
    let mut scrapes = metrics.scrapes();
    let mut engine = Engine::new(settings);
    let mut listing: HashSet<_> = Resource::all().collect();
    let mut running = JoinSet::new();
    let mut batch = Vec::new();
    let mut next_restart = Timestamp::MIN;
    loop {
        let restart_at = engine.node_watch_deadline().map(|deadline| deadline.max(next_restart));
        let alarm = engine.next_alarm().into_iter().chain(restart_at).min().filter(|_| listing.is_empty());
        let until_alarm = alarm.map(|at| at.duration_since(Timestamp::now()));
        let sleep =
            until_alarm.map_or(LONGEST_SLEEP, |span| Duration::try_from(span).unwrap_or_default().min(LONGEST_SLEEP));
        let mut finished = Vec::new();
        tokio::select! {
            _ = changes.recv_many(&mut batch, QUEUE) => {}
            Some(result) = running.join_next() => finished.push(result),
            Some(reply) = scrapes.recv() => drop(reply.send(engine.gauges())),
            Some(ended) = watches.join_next() => return ended.context("a watch has died")?,
            () = tokio::time::sleep(sleep) => {}
        }
        if listing.is_empty() && changes.len() < QUEUE / 2 {
            tokio::time::sleep(GATHER).await;
        }
        let now = Timestamp::now();
        for change in batch.drain(..).chain(std::iter::from_fn(|| changes.try_recv().ok()).take(QUEUE)) {
            match change {
                Change::Stored(object) => engine.observe(object, now),
                Change::Gone(resource, key) => engine.forget(resource, &key, now),
                Change::ListBegan(resource) => _ = listing.insert(resource),
                Change::ListEnded(resource) => _ = listing.remove(&resource),
            }
        }
        for result in finished.into_iter().chain(std::iter::from_fn(|| running.try_join_next())) {
            let (task, outcome) = result.context("a request has panicked")?;
            engine.settle(&task, outcome, now);
        }
        // Half a list could hide a node that is out, or a pod that is still there.
        if !listing.is_empty() {
            continue;
        }
        // A watch whose events are waiting here is slow, not silent.
        if changes.is_empty() && engine.node_watch_deadline().is_some_and(|deadline| deadline.max(next_restart) <= now)
        {
            restart_nodes.notify_one();
            next_restart = now + RESTART_INTERVAL;
        }
        for task in engine.decide(now) {
            let executor = executor.clone();
            running.spawn(async move {
                let outcome = executor.run(&task.action).await;
                (task, outcome)
            });
        }
        for node in engine.take_unsettled() {
            tracing::error!(node, "its decisions do not settle, so it rests; please report this");
        }
        metrics.set_trouble("ledger", engine.ledger_trouble());
    }
}
