//! A pod, cut down to what decides its eviction and its next place.

use std::fmt;
use std::sync::Arc;

use crate::labels::has_all;
use crate::wire::{self, Amounts, Container, PodTerm, Port, Requests, Spread};
use crate::{Labels, Node, NodeSelector, Owner, Phase, Resources, Taint, Toleration};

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
}

impl fmt::Display for Unpredictable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scheduler(name) => write!(f, "it is placed by the scheduler {name:?}"),
            Self::ResourceClaims => f.write_str("it claims devices (resourceClaims)"),
            Self::SchedulingGates => f.write_str("it has scheduling gates"),
            Self::UnboundClaim(claim) => write!(f, "its volume claim {claim} is not bound"),
            Self::ClaimsUnknown => f.write_str("it uses volumes, and no volume claim is known"),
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

    pub fn tolerates_cordon(&self) -> bool {
        self.tolerations.iter().any(Toleration::tolerates_cordon)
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
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.key[self.identity.namespace.len() + 1..]
    }

    pub fn requests(&self) -> &Resources {
        &self.demands.requests
    }

    /// Whether something starts a replacement elsewhere once this pod is evicted.
    pub fn is_replaced(&self) -> bool {
        self.identity.controller.is_some() && !self.daemon && !self.mirror
    }
}

impl From<wire::Pod> for Pod {
    fn from(wire::Pod { metadata, spec, status }: wire::Pod) -> Self {
        let key = metadata.namespaced_key();
        let namespace = metadata.namespace_or_default().to_owned();
        let daemon = metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
        let claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let ephemeral = spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
        Self {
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
            demands: Arc::new(demands(spec, &status, &namespace, daemon)),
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
    Demands {
        requests: total(&spec, |container| requested(&container.resources)),
        occupied: total(&spec, |container| occupied(container, status)),
        ports: host_ports(&spec),
        unpredictable: if !matches!(spec.scheduler_name.as_str(), "" | "default-scheduler") {
            Some(Unpredictable::Scheduler(spec.scheduler_name))
        } else if !spec.resource_claims.is_empty() {
            Some(Unpredictable::ResourceClaims)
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
        add(&mut sum, &of(container));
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
