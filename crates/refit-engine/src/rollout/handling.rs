//! What a rollout's drain does with each pod.

use refit_api::{DrainAction, DrainRule, Duration, Flavor, Reason, keys};
use refit_placement::{Cluster, DrainRules, LabelSelector, Labels, Pod, Treatment};

use super::Rollout;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Handling {
    Leave,
    Evict(Wave),
    /// It is evicted only if it has not ended this long after the cordon.
    Wait(Wave, Option<Duration>),
    /// It must not be evicted, and the node cannot be interrupted under it. The text follows the pod's name.
    Block(Reason, &'static str),
}

/// A pod is evicted once those of all earlier waves are gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wave {
    Order(i64),
    /// Storage, networking and DNS serve the other pods while those stop.
    Critical,
}

impl Handling {
    pub fn wave(self) -> Option<Wave> {
        match self {
            Self::Evict(wave) | Self::Wait(wave, _) => Some(wave),
            Self::Leave | Self::Block(..) => None,
        }
    }

    /// Whether the pod will have left when the drain is over, with no person's help.
    pub fn leaves(self) -> bool {
        self.wave().is_some()
    }

    pub fn of(rollout: &Rollout, cluster: &Cluster, pod: &Pod) -> Self {
        let config = &rollout.drain;
        let rule = config.rules.iter().find(|rule| !pod.daemon && matches(rule, cluster, pod));
        let stays = match rule {
            Some(rule) => rule.action == DrainAction::Leave,
            None => stays_by_default(rollout, pod) && !is_needed_elsewhere(rollout, cluster, pod),
        };
        // A webhook may have taken their tolerations.
        if stays || is_package_pod(pod) {
            return Self::Leave;
        }
        let rules = DrainRules {
            spare_kube_system: false,
            spare_daemon_sets: config.ignore_daemon_sets.unwrap_or(true),
            evict_unmanaged: config.force.unwrap_or(true) || pod.identity.labels.contains_key(keys::DETACHED_FROM),
            evict_empty_dir: config.delete_empty_dir_data.unwrap_or(true),
        };
        let wave = match rule {
            None if pod.is_critical() => Wave::Critical,
            _ => Wave::Order(rule.and_then(|rule| rule.order).unwrap_or(0)),
        };
        let waited_for = rule.filter(|rule| rule.action == DrainAction::Wait && !pod.terminating);
        match (rules.treatment_despite_tolerations(pod), waited_for) {
            (Treatment::Leave, _) => Self::Leave,
            (Treatment::Evict, None) => Self::Evict(wave),
            (Treatment::Evict, Some(rule)) => Self::Wait(wave, rule.timeout),
            // It may still end by itself, but is never evicted.
            (_, Some(_)) => Self::Wait(wave, None),
            (Treatment::BlockUnmanaged, None) => {
                Self::Block(Reason::UnmanagedPod, "has no controller, and drainConfig.force is false")
            }
            (Treatment::BlockEmptyDir, None) => {
                Self::Block(Reason::EmptyDirData, "has an emptyDir, and drainConfig.deleteEmptyDirData is false")
            }
        }
    }
}

fn stays_by_default(Rollout { flavor, .. }: &Rollout, pod: &Pod) -> bool {
    // Upstream's Skyhook passes over a toleration with no key, and its NodeWright does not.
    let tolerates = pod.names_cordon() || pod.tolerates_cordon() && flavor.spares_all_that_tolerate();
    tolerates || flavor.spares_kube_system() && pod.identity.namespace == "kube-system"
}

/// Whether its budget has too few pods on other nodes, so that no wait would let it go down with this one.
fn is_needed_elsewhere(rollout: &Rollout, cluster: &Cluster, pod: &Pod) -> bool {
    if pod.daemon || pod.mirror || !pod.is_replaced() || rollout.drain.disable_eviction == Some(true) {
        return false;
    }
    cluster.budget_health(pod).iter().any(|budget| {
        budget.pods.iter().filter(|other| other.node != pod.node && !other.terminating).count() < budget.desired
    })
}

fn matches(rule: &DrainRule, cluster: &Cluster, pod: &Pod) -> bool {
    let namespace = &pod.identity.namespace;
    let selects_namespace = |selector: &LabelSelector| match cluster.namespace_labels(namespace) {
        Some(labels) => selector.matches(labels),
        None => selector.matches(&Labels::from([("kubernetes.io/metadata.name".into(), namespace.clone())])),
    };
    rule.pod_selector.as_ref().is_none_or(|selector| selector.matches(&pod.identity.labels))
        && rule.namespace_selector.as_ref().is_none_or(selects_namespace)
}

/// Whether a rollout has made it, itself or through one of upstream's Jobs.
pub(crate) fn is_package_pod(pod: &Pod) -> bool {
    let kind = pod.identity.controller.as_ref().map_or("", |owner| &owner.kind);
    let is_of_upstreams_job = || kind == "Job" && pod.identity.labels.contains_key(&Flavor::NodeWright.key("package"));
    Flavor::ALL.iter().any(|flavor| flavor.kind() == kind) || is_of_upstreams_job()
}
