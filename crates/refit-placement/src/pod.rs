//! A pod, cut down to what decides its eviction and its next place.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use crate::devices::PodClaim;
use crate::job::{self, Job};
use crate::labels::has_all;
use crate::pod_table::Row;
use crate::sharing::fingerprint;
use crate::wire::{self, Amounts, Container, PodTerm, Port, Requests, Spread};
use crate::{Labels, Node, NodeSelector, Owner, Phase, Resources, Taint, Toleration, UNSCHEDULABLE_TAINT};

/// That of `system-cluster-critical`; `system-node-critical` is above it.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// What selectors see of a pod, and who replaces it. Replicas share one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub namespace: String,
    pub labels: Labels,
    pub controller: Option<Owner>,
}

/// Why the scheduler's verdict on a pod cannot be told beforehand.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Unpredictable {
    Scheduler(String),
    ResourceClaims,
    SchedulingGates,
    UnboundClaim(String),
    ClaimsUnknown,
    /// Its devices are chosen by something that is not modelled.
    Devices(String),
}

impl fmt::Display for Unpredictable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scheduler(name) => write!(f, "it is placed by the scheduler {name:?}"),
            Self::ResourceClaims => f.write_str("it claims devices (resourceClaims)"),
            Self::SchedulingGates => f.write_str("it has scheduling gates"),
            Self::UnboundClaim(claim) => write!(f, "its volume claim {claim} is not bound"),
            Self::ClaimsUnknown => f.write_str("it uses volumes, and no volume claim is known"),
            Self::Devices(cause) => f.write_str(cause),
        }
    }
}

/// What a pod asks of its node. Replicas share one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demands {
    pub requests: Resources,
    /// Above `requests` while a resize is under way.
    pub occupied: Resources,
    pub ports: Vec<Port>,
    pub node_selector: Labels,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    pub unpredictable: Option<Unpredictable>,
    pub is_critical: bool,
    /// What the tolerations say of a cordon, which every drain asks of every pod.
    pub tolerates_cordon: bool,
    pub names_cordon: bool,
    pub job: Option<Job>,
    pub grace_seconds: Option<i64>,
}

impl Demands {
    pub fn selects(&self, node: &Node) -> bool {
        has_all(&node.labels, &self.node_selector)
            && self.node_affinity.as_ref().is_none_or(|terms| terms.matches(Some(&node.name), &node.labels))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| taint.is_hard() && !self.tolerates(taint))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pod {
    /// `namespace/name`.
    pub key: String,
    pub uid: String,
    /// Empty until the pod is bound.
    pub node: String,
    pub phase: Phase,
    pub ready: bool,
    pub terminating: bool,
    pub mirror: bool,
    pub daemon: bool,
    pub has_empty_dir: bool,
    pub identity: Arc<Identity>,
    /// `namespace/name` of the claims that a replacement would use too.
    pub claims: Vec<String>,
    /// The same for claims that end with this pod.
    pub ephemeral_claims: Vec<String>,
    pub(crate) demands: Arc<Demands>,
    pub(crate) device_claims: Box<[PodClaim]>,
    pub(crate) row: Row,
    created: Seconds,
    ready_since: Seconds,
    /// Most pods are well, and so do not pay for this.
    trouble: Option<Box<PodTrouble>>,
}

/// A time as Kubernetes stores it, in a quarter of the room of a `Timestamp`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Seconds(u32);

impl From<Option<Timestamp>> for Seconds {
    fn from(time: Option<Timestamp>) -> Self {
        Self(time.and_then(|time| time.as_second().try_into().ok()).unwrap_or(0))
    }
}

impl From<Seconds> for Timestamp {
    fn from(Seconds(seconds): Seconds) -> Self {
        Self::from_second(seconds.into()).unwrap_or_default()
    }
}

/// What keeps a pod from being Ready, or from being gone.
#[derive(Debug, Clone, PartialEq)]
pub enum PodTrouble {
    Unschedulable,
    /// A container waits for this reason, such as `CrashLoopBackOff`.
    Waiting(String),
    /// It has been deleted, and its grace period ends then.
    Terminating {
        deadline: Timestamp,
        finalizers: Vec<String>,
    },
}

/// Whether a container that waits for this reason is only on its way.
pub fn is_starting(reason: &str) -> bool {
    ["", "ContainerCreating", "PodInitializing"].contains(&reason)
}

/// Whether it is `ErrImagePull`, `ImagePullBackOff`, `InvalidImageName` or their like.
pub fn is_image_trouble(reason: &str) -> bool {
    reason.contains("Image")
}

fn trouble(metadata: &wire::Meta, status: &wire::PodStatus) -> Option<PodTrouble> {
    if let Some(deadline) = metadata.deletion_timestamp {
        return Some(PodTrouble::Terminating { deadline, finalizers: metadata.finalizers.clone() });
    }
    if status.conditions.iter().any(|condition| condition.reason == "Unschedulable") {
        return Some(PodTrouble::Unschedulable);
    }
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let mut reasons = containers.filter_map(|container| Some(&container.state.waiting.as_ref()?.reason));
    reasons.find(|reason| !is_starting(reason)).cloned().map(PodTrouble::Waiting)
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.key[self.identity.namespace.len() + 1..]
    }

    pub fn requests(&self) -> &Resources {
        &self.demands.requests
    }

    /// The `namespace/name` of the job that stops when this pod is evicted.
    pub fn job(&self) -> Option<&Arc<str>> {
        self.demands.job.as_ref().map(|job| &job.name)
    }

    /// The same for all pods that one controller replaces.
    pub fn controller_id(&self) -> Option<u64> {
        self.is_replaced().then(|| fingerprint((&self.identity.namespace, &self.identity.controller)))
    }

    /// Its `terminationGracePeriodSeconds`.
    pub fn grace_seconds(&self) -> Option<i64> {
        self.demands.grace_seconds
    }

    /// Frees what it has in common with the other. That is cheapest just after both have been read.
    #[doc(hidden)]
    pub fn share_with(&mut self, other: &Self) {
        if self.identity == other.identity {
            self.identity = other.identity.clone();
        }
        if self.demands == other.demands {
            self.demands = other.demands.clone();
        }
    }

    pub(crate) fn replacement_on(&self, node: &str) -> Self {
        Self { node: node.into(), terminating: false, ..self.clone() }
    }

    pub(crate) fn successor(&self, now: Timestamp) -> Self {
        Self { uid: format!("{}+", self.uid), created: Some(now).into(), ..self.clone() }
    }

    pub fn created(&self) -> Timestamp {
        self.created.into()
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        self.ready.then(|| self.ready_since.into())
    }

    pub fn trouble(&self) -> Option<&PodTrouble> {
        self.trouble.as_deref()
    }

    /// Whether it has one of the two `system-…-critical` priorities.
    pub fn is_critical(&self) -> bool {
        self.demands.is_critical
    }

    /// Whether the scheduler would put it on a cordoned node.
    pub fn tolerates_cordon(&self) -> bool {
        self.demands.tolerates_cordon
    }

    /// Whether a toleration names the cordon's taint, rather than covering it among all others.
    pub fn names_cordon(&self) -> bool {
        self.demands.names_cordon
    }

    /// Whether something starts a replacement elsewhere once this pod is evicted.
    pub fn is_replaced(&self) -> bool {
        self.identity.controller.is_some() && !self.daemon && !self.mirror
    }
}

impl From<wire::Pod> for Pod {
    fn from(wire::Pod { metadata, mut spec, status }: wire::Pod) -> Self {
        job::forget_kueues_choice(&metadata, &mut spec);
        let key = metadata.namespaced_key();
        let namespace = metadata.namespace_or_default().to_owned();
        let daemon = metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
        let claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let ephemeral = spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
        let job = Job::of(&metadata, &spec).filter(|_| !daemon);
        let readiness = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        Self {
            device_claims: PodClaim::all_of(&metadata, &spec, &status),
            row: Row::default(),
            created: metadata.creation_timestamp.into(),
            ready_since: readiness.and_then(|condition| condition.last_transition_time).into(),
            trouble: trouble(&metadata, &status).map(Box::new),
            uid: if metadata.uid.is_empty() { key.clone() } else { metadata.uid },
            node: spec.node_name.clone(),
            phase: status.phase,
            ready: status.conditions.iter().any(|c| c.r#type == "Ready" && c.status == "True")
                || status.conditions.is_empty() && status.phase == Phase::Running,
            terminating: metadata.deletion_timestamp.is_some(),
            mirror: metadata.annotations.contains_key("kubernetes.io/config.mirror"),
            daemon,
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            claims: claims.map(|claim| format!("{namespace}/{}", claim.claim_name)).collect(),
            ephemeral_claims: ephemeral.map(|volume| format!("{key}-{}", volume.name)).collect(),
            demands: Arc::new(Demands { job, ..demands(spec, &status, &namespace, daemon) }),
            identity: Arc::new(Identity {
                namespace,
                labels: metadata.labels,
                controller: metadata.owner_references.into_iter().find(|owner| owner.controller),
            }),
            key,
        }
    }
}

fn demands(mut spec: wire::PodSpec, status: &wire::PodStatus, namespace: &str, daemon: bool) -> Demands {
    let in_namespace = |terms: &mut Vec<PodTerm>| {
        for term in terms.iter_mut().filter(|t| t.namespaces.is_empty() && t.namespace_selector.is_none()) {
            term.namespaces.push(namespace.into());
        }
    };
    in_namespace(&mut spec.affinity.pod_affinity.required);
    in_namespace(&mut spec.affinity.pod_anti_affinity.required);
    spec.topology_spread_constraints.retain(|spread| spread.when_unsatisfiable != "ScheduleAnyway");
    if daemon && !spec.node_name.is_empty() {
        // It names the pod's own node, and would keep a DaemonSet's pods from sharing their demands.
        spec.affinity.node_affinity = None;
    }
    let requests = total(&spec, |container| requested(&container.resources));
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let may_be_resized = statuses.any(|container| container.resources.is_some());
    Demands {
        occupied: if may_be_resized { total(&spec, |container| occupied(container, status)) } else { requests.clone() },
        requests,
        job: None,
        tolerates_cordon: spec.tolerations.iter().any(Toleration::tolerates_cordon),
        names_cordon: spec.tolerations.iter().any(|toleration| toleration.key == UNSCHEDULABLE_TAINT),
        grace_seconds: spec.termination_grace_period_seconds,
        ports: host_ports(&spec),
        is_critical: spec.priority.is_some_and(|priority| priority >= CRITICAL_PRIORITY),
        unpredictable: if !matches!(spec.scheduler_name.as_str(), "" | "default-scheduler") {
            Some(Unpredictable::Scheduler(spec.scheduler_name))
        } else {
            (!spec.scheduling_gates.is_empty()).then_some(Unpredictable::SchedulingGates)
        },
        node_selector: spec.node_selector,
        node_affinity: spec.affinity.node_affinity.and_then(|affinity| affinity.required),
        tolerations: spec.tolerations,
        affinity: spec.affinity.pod_affinity.required,
        anti_affinity: spec.affinity.pod_anti_affinity.required,
        spread: spec.topology_spread_constraints,
    }
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// A missing request is the limit.
fn requested(resources: &Requests) -> Amounts {
    let mut amounts = resources.limits.clone();
    amounts.extend(resources.requests.clone());
    amounts
}

fn occupied(container: &Container, status: &wire::PodStatus) -> Amounts {
    let mut amounts = requested(&container.resources);
    let of_sidecars = status.init_container_statuses.iter().filter(|_| is_sidecar(container));
    let reported = status.container_statuses.iter().chain(of_sidecars).find(|s| s.name == container.name);
    if let Some(reported) = reported
        && let Some(resources) = &reported.resources
    {
        if status.conditions.iter().any(|c| c.r#type == "PodResizePending" && c.reason == "Infeasible") {
            amounts.clear();
        }
        raise(&mut amounts, &resources.requests);
        raise(&mut amounts, &reported.allocated_resources);
    }
    amounts
}

fn total(spec: &wire::PodSpec, of: impl Fn(&Container) -> Amounts) -> Resources {
    let (mut sum, mut peak) = (Amounts::new(), Amounts::new());
    for container in &spec.init_containers {
        let mut during = of(container);
        add(&mut during, &sum);
        raise(&mut peak, &during);
        if is_sidecar(container) {
            sum = during;
        }
    }
    for container in &spec.containers {
        if sum.is_empty() { sum = of(container) } else { add(&mut sum, &of(container)) }
    }
    raise(&mut sum, &peak);
    let pod_level = spec.resources.requests.clone().into_iter();
    sum.extend(pod_level.filter(|(name, _)| name == "cpu" || name == "memory" || name.starts_with("hugepages-")));
    add(&mut sum, &spec.overhead);
    Resources::rounded_up(sum)
}

fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        let entry = total.entry(name.clone()).or_default();
        *entry = entry.plus(*amount);
    }
}

fn raise(total: &mut Amounts, floor: &Amounts) {
    for (name, amount) in floor {
        let entry = total.entry(name.clone()).or_default();
        *entry = (*entry).max(*amount);
    }
}

fn host_ports(spec: &wire::PodSpec) -> Vec<Port> {
    let or = |text: &str, default: &str| if text.is_empty() { default } else { text }.to_owned();
    let lasting = spec.init_containers.iter().filter(|c| is_sidecar(c)).chain(&spec.containers);
    let ports = lasting.flat_map(|container| &container.ports).map(|port| Port {
        container_port: 0,
        host_port: if spec.host_network && port.host_port == 0 { port.container_port } else { port.host_port },
        protocol: or(&port.protocol, "TCP"),
        host_ip: or(&port.host_ip, "0.0.0.0"),
    });
    ports.filter(|port| port.host_port > 0).collect()
}
