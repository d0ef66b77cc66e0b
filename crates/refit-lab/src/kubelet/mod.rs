//! Simulated kubelets for any number of nodes. They know only what a real one and the agent would:
//! a pod's containers, their arguments and their variables.

mod agent;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures::StreamExt;
use http::Method;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use refit_api::agent::PayloadAction;
use refit_operator::Api;
use serde_json::{Value, json};
use tokio::time::sleep;

pub use self::agent::Work;
use self::agent::{Matching, containers};
use crate::Client;

/// What becomes of a package pod. A pod that fails or hangs asks again, so its fate can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Succeed,
    Hang,
    /// The kubelet leaves the pod as it is, and reports nothing.
    Stall,
    Fail,
    PullError,
    /// `reboot` returns 0 and the machine stays up.
    NoReboot,
    NeverReturn,
    /// It succeeds, and the package goes on failing the checks outside its turn.
    DoesNotLast,
}

#[derive(Debug, Clone, Default)]
pub struct Journal {
    /// In the order in which they succeeded.
    pub done: Vec<Work>,
    /// What changed the hosts. Unlike in `done`, an interrupt is listed as it begins, and once for each resource ID.
    pub ran: Vec<Work>,
    /// Steps whose pod was deleted while it hung or stalled. Interrupts are left out, as their flags guard them.
    pub cut_short: Vec<Work>,
    pub pods: usize,
    /// When each pod that only runs checks has done so.
    pub checks: Vec<Instant>,
    pub reboots: BTreeMap<String, u32>,
    /// Nodes that were interrupted while schedulable, or while a workload's pod was on them.
    pub undrained: Vec<String>,
    /// Each set of nodes that was cordoned at once, in the order in which it began.
    pub cordoned: Vec<BTreeSet<String>>,
    /// The node of each workload pod that was bound, in order.
    pub bindings: Vec<(String, String)>,
    pub stopped_pods: usize,
    /// For each Job, the places in `cordoned` at which it has lost pods.
    pub job_stops: BTreeMap<String, BTreeSet<usize>>,
    /// The `app` labels of the pods that were on a node when it was interrupted.
    pub interrupted_apps: BTreeSet<String>,
    /// Those of the workloads that have been left with no pod running, by an eviction or a reboot.
    pub outages: BTreeSet<String>,
}

impl Journal {
    pub fn most_cordoned(&self) -> usize {
        self.cordoned.iter().map(BTreeSet::len).max().unwrap_or(0)
    }
}

type Oracle = Box<dyn Fn(&Work) -> Fate + Send>;

#[derive(Default)]
struct State {
    journal: Journal,
    cordoned: BTreeSet<String>,
    /// By UID: whether it is terminating.
    seen: HashMap<String, bool>,
    workloads: HashMap<String, HashSet<String>>,
    /// The pods that have an `app` label, by UID.
    apps: HashMap<String, AppPod>,
    rebooting: HashSet<String>,
    interrupted: HashSet<(String, String)>,
    pace: Duration,
    /// The nodes on which pods that are no package's do not start.
    holding: HashSet<String>,
    /// A package passes its checks once its steps have run.
    matching: Matching,
    fate: Option<Oracle>,
}

struct AppPod {
    app: String,
    node: String,
    is_running: bool,
}

impl State {
    /// One of the workload's pods has just stopped.
    fn check_availability(&mut self, app: String) {
        let serves = |pod: &AppPod| pod.app == app && pod.is_running && !self.rebooting.contains(&pod.node);
        if !self.apps.values().any(serves) {
            self.journal.outages.insert(app);
        }
    }

    /// `pod` is `None` once it is gone.
    fn follow_app(&mut self, uid: &str, node: &str, pod: Option<&Pod>) {
        let new = pod.and_then(|pod| {
            let is_running = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
            let is_running = is_running && pod.metadata.deletion_timestamp.is_none();
            Some(AppPod { app: pod.labels().get("app")?.clone(), node: node.into(), is_running })
        });
        let old = self.apps.remove(uid);
        self.apps.extend(new.map(|new| (uid.into(), new)));
        if let Some(old) = old.filter(|old| old.is_running) {
            self.check_availability(old.app);
        }
    }
}

#[derive(Clone)]
pub struct Kubelet {
    api: Api,
    state: Arc<Mutex<State>>,
}

/// Whether the pod has nothing left to run. Upstream's pods go on with a `pause` container.
fn has_finished(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return false };
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return true;
    }
    let mut main = status.container_statuses.iter().flatten();
    status.phase.as_deref() == Some("Running") && main.any(|container| container.name == "pause")
}

fn job_of(pod: &Pod) -> Option<&str> {
    pod.owner_references().iter().find(|owner| owner.kind == "Job").map(|owner| owner.name.as_str())
}

fn is_failing(pod: &Pod) -> bool {
    let containers = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let mut ends = containers.filter_map(|container| container.state.as_ref()?.terminated.as_ref());
    ends.any(|end| end.exit_code != 0)
}

fn ready(status: bool) -> Value {
    json!({
        "type": "Ready", "status": if status { "True" } else { "False" },
        "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
    })
}

impl Kubelet {
    pub(crate) fn start(client: &Client) -> Self {
        Self::start_from(client, State::default())
    }

    /// For hosts that have had the interrupts of these nodes and resource IDs. Every pod stalls until `set_fate`.
    pub(crate) fn resume(client: &Client, interrupted: HashSet<(String, String)>) -> Self {
        Self::start_from(client, State { interrupted, fate: Some(Box::new(|_| Fate::Stall)), ..State::default() })
    }

    fn start_from(client: &Client, state: State) -> Self {
        let kubelet = Self { api: client.api.clone(), state: Arc::new(Mutex::new(state)) };
        let (for_pods, for_nodes) = (kubelet.clone(), kubelet.clone());
        client.runtime.spawn(async move {
            let running = watcher::Config::default().labels("!lab/idle");
            let pods = watcher(kube::Api::<Pod>::all(for_pods.api.client.clone()), running).default_backoff();
            pods.for_each(async |event| event.into_iter().for_each(|event| for_pods.on_pod(event))).await;
        });
        client.runtime.spawn(async move {
            let nodes = watcher(kube::Api::<Node>::all(for_nodes.api.client.clone()), watcher::Config::default())
                .default_backoff();
            nodes.for_each(async |event| event.into_iter().for_each(|event| for_nodes.on_node(event))).await;
        });
        kubelet
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn journal(&self) -> Journal {
        self.state().journal.clone()
    }

    /// How long each pod takes to run or to stop, and each node to reboot.
    pub fn set_pace(&self, pace: Duration) {
        self.state().pace = pace;
    }

    /// Keeps the node's pods from starting, but for those of packages, which have a [`Fate`].
    pub fn set_holding(&self, node: &str, holds: bool) {
        let holding = &mut self.state().holding;
        _ = if holds { holding.insert(node.into()) } else { holding.remove(node) };
    }

    pub fn set_fate(&self, fate: impl Fn(&Work) -> Fate + Send + 'static) {
        self.state().fate = Some(Box::new(fate));
    }

    /// Whether the package passes its checks on the node, until its steps next run there.
    pub fn set_matching(&self, node: &str, package: &str, matches: bool) {
        let (matching, key) = (&mut self.state().matching, (node.to_owned(), package.to_owned()));
        _ = if matches { matching.insert(key) } else { matching.remove(&key) };
    }

    fn on_node(&self, event: watcher::Event<Node>) {
        let (node, exists) = match event {
            watcher::Event::Apply(node) | watcher::Event::InitApply(node) => (node, true),
            watcher::Event::Delete(node) => (node, false),
            _ => return,
        };
        let State { cordoned, journal, .. } = &mut *self.state();
        if !(exists && node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))) {
            cordoned.remove(&node.name_any());
        } else if cordoned.insert(node.name_any()) {
            // Only the largest set of a batch is of interest.
            journal.cordoned.pop_if(|last| last.is_subset(cordoned));
            journal.cordoned.push(cordoned.clone());
        }
    }

    fn on_pod(&self, event: watcher::Event<Pod>) {
        let (pod, exists) = match event {
            watcher::Event::Apply(pod) | watcher::Event::InitApply(pod) => (pod, true),
            watcher::Event::Delete(pod) => (pod, false),
            _ => return,
        };
        let Some((node, uid)) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).zip(pod.uid()) else {
            return;
        };
        let mut state = self.state();
        state.follow_app(&uid, &node, exists.then_some(&pod));
        if !exists {
            state.seen.remove(&uid);
            state.workloads.entry(node).or_default().remove(&uid);
            return;
        }
        let (terminating, work) = (pod.metadata.deletion_timestamp.is_some(), Work::of(&pod, &node));
        let before = state.seen.insert(uid.clone(), terminating);
        if before.is_none() && work.is_some() {
            state.journal.pods += 1;
        } else if before.is_none() && pod.owner_references().iter().any(|owner| owner.kind == "ReplicaSet") {
            state.workloads.entry(node.clone()).or_default().insert(uid);
            state.journal.bindings.push((pod.labels().get("app").cloned().unwrap_or_default(), node));
        }
        let kubelet = self.clone();
        if terminating && before != Some(true) {
            state.journal.stopped_pods += usize::from(work.is_none());
            if let Some(job) = job_of(&pod).filter(|_| work.is_none()) {
                let batch = state.journal.cordoned.len();
                state.journal.job_stops.entry(job.into()).or_default().insert(batch);
            }
            tokio::spawn(async move { kubelet.stop(&pod).await });
        } else if before.is_none() && !has_finished(&pod) {
            tokio::spawn(async move { kubelet.run(&pod, work).await });
        }
    }

    /// Tries until the server answers, as a kubelet does.
    async fn send(&self, method: Method, path: &str, kind: &str, body: &Value) {
        while self
            .api
            .send(method.clone(), path, Some((kind, body)))
            .await
            .is_err_and(|e| matches!(e.code(), 0 | 401 | 403 | 429 | 500..))
        {
            sleep(Duration::from_millis(200)).await;
        }
    }

    fn path(pod: &Pod) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", pod.namespace().unwrap_or_default(), pod.name_any())
    }

    async fn pause(&self) {
        let pace = self.state().pace;
        sleep(pace).await;
    }

    async fn stop(&self, pod: &Pod) {
        if pod.metadata.deletion_grace_period_seconds != Some(0) {
            self.pause().await;
            // The Job controller may wait for the phase, and holds the pod with a finalizer until then.
            if job_of(pod).is_some() && !has_finished(pod) {
                let failed = json!({"status": {"phase": "Failed"}});
                self.send(Method::PATCH, &(Self::path(pod) + "/status"), "merge-patch+json", &failed).await;
            }
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
            self.send(Method::DELETE, &Self::path(pod), "json", &options).await;
        }
    }

    /// Reports `state` for each container. A `pause` container runs once the others have succeeded, and never ends.
    async fn report(&self, pod: &Pod, phase: &str, state: impl Fn(usize) -> Value) {
        let (pause_phase, pause_state) = match phase {
            "Succeeded" => ("Running", json!({"running": {}})),
            _ => ("Pending", json!({"waiting": {"reason": "PodInitializing"}})),
        };
        let statuses = containers(pod).enumerate().map(|(i, container)| {
            let state = if container.name == "pause" { pause_state.clone() } else { state(i) };
            json!({
                "name": container.name, "image": container.image, "imageID": "", "ready": true, "restartCount": 0,
                "state": state,
            })
        });
        let mut statuses: Vec<_> = statuses.collect();
        let main =
            statuses.split_off(pod.spec.as_ref().and_then(|spec| spec.init_containers.as_ref()).map_or(0, Vec::len));
        let phase = if main[0]["name"] == "pause" { pause_phase } else { phase };
        let status = json!({
            "phase": phase, "conditions": [ready(phase == "Running")], "initContainerStatuses": statuses,
            "containerStatuses": main,
        });
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": pod.uid()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.send(Method::PATCH, &(Self::path(pod) + "/status"), "json-patch+json", &patch).await;
    }

    async fn run_workload(&self, pod: &Pod) {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
        while self.state().holding.contains(&node) {
            sleep(Duration::from_millis(100)).await;
        }
        self.report(pod, "Running", |_| json!({"running": {}})).await;
    }

    async fn run(&self, pod: &Pod, work: Option<Work>) {
        let exit = |code: i32| {
            json!({"terminated": {
                "exitCode": code, "finishedAt": format!("{:.0}", jiff::Timestamp::now()),
            }})
        };
        let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
        self.pause().await;
        let Some(work) = work else { return self.run_workload(pod).await };
        let gives_up = pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() == Some("Never"));
        let mut reported = None;
        let mut is_busy = false;
        let fate = loop {
            let fate = {
                let mut state = self.state();
                if state.seen.get(&pod.uid().unwrap_or_default()) != Some(&false) {
                    if is_busy && work.payload.is_none() {
                        state.journal.cut_short.push(work);
                    }
                    return;
                }
                state.fate.as_ref().map_or(Fate::Succeed, |fate| fate(&work))
            };
            is_busy = fate == Fate::Hang || fate == Fate::Stall && !is_failing(pod);
            let (phase, first) = match fate {
                Fate::Stall => {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
                Fate::Hang => ("Pending", json!({"running": {}})),
                Fate::Fail => (if gives_up { "Failed" } else { "Pending" }, exit(1)),
                Fate::PullError => ("Pending", waiting("ImagePullBackOff")),
                _ => break fate,
            };
            if reported.replace(fate) != Some(fate) {
                self.report(pod, phase, |i| if i == 0 { first.clone() } else { waiting("PodInitializing") }).await;
            }
            if phase == "Failed" {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        };
        if work.payload.is_some() && self.interrupt(&work).await && fate != Fate::NoReboot {
            let node = format!("/api/v1/nodes/{}/status", work.node);
            if fate == Fate::NeverReturn || !self.state().pace.is_zero() {
                self.report(pod, "Running", |_| exit(143)).await;
                self.send(
                    Method::PATCH,
                    &node,
                    "strategic-merge-patch+json",
                    &json!({"status": {"conditions": [ready(false)]}}),
                )
                .await;
                self.pause().await;
            }
            *self.state().journal.reboots.entry(work.node.clone()).or_default() += 1;
            if fate == Fate::NeverReturn {
                return;
            }
            self.boot(&work.node).await;
        }
        let messages = self.finish(pod, work, fate);
        let end = |index: usize| crate::objects::with(exit(0), json!({"terminated": {"message": messages[index]}}));
        self.report(pod, "Succeeded", end).await;
    }

    /// Returns each container's termination message.
    fn finish(&self, pod: &Pod, work: Work, fate: Fate) -> Vec<Option<String>> {
        let State { journal, matching, .. } = &mut *self.state();
        let messages = containers(pod).map(|container| agent::message(container, &work.node, matching)).collect();
        if work.is_check() {
            journal.checks.push(Instant::now());
            return messages;
        }
        if work.payload.is_none() {
            let packages = containers(pod).filter_map(agent::package_of).filter(|_| fate != Fate::DoesNotLast);
            matching.extend(packages.map(|package| (work.node.clone(), package)));
            journal.ran.push(work.clone());
        }
        journal.done.push(work);
        messages
    }

    /// Reports the node as Ready, with a new boot ID.
    pub(crate) async fn boot(&self, node: &str) {
        self.state().rebooting.remove(node);
        let back = json!({"status": {
            "conditions": [ready(true)], "nodeInfo": {"bootID": format!("boot-{}", fastrand::u64(..))},
        }});
        self.send(Method::PATCH, &format!("/api/v1/nodes/{node}/status"), "strategic-merge-patch+json", &back).await;
    }

    /// Returns whether the node reboots. Like the agent, it does so once for each resource ID.
    async fn interrupt(&self, work: &Work) -> bool {
        let node = self.api.get(&format!("/api/v1/nodes/{}", work.node)).await.ok().flatten();
        let mut state = self.state();
        let first = state.interrupted.insert((work.node.clone(), work.resource_id.clone()));
        if first {
            state.journal.ran.push(work.clone());
        }
        let occupied = state.workloads.get(&work.node).is_some_and(|pods| !pods.is_empty());
        if first && (occupied || node.is_some_and(|node| node["spec"]["unschedulable"] != true)) {
            state.journal.undrained.push(work.node.clone());
        }
        let reboots =
            first && work.payload.as_ref().is_some_and(|payload| payload.action == PayloadAction::NodeRestart);
        if reboots {
            state.rebooting.insert(work.node.clone());
            let apps: Vec<_> =
                state.apps.values().filter(|pod| pod.node == work.node).map(|pod| pod.app.clone()).collect();
            state.journal.interrupted_apps.extend(apps.clone());
            apps.into_iter().for_each(|app| state.check_availability(app));
        }
        reboots
    }
}
