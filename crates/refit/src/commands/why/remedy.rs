//! What would clear a wait.

use refit_api::Reason;
use refit_engine::{history_name, some_of};

use crate::rollout::Rollout;

pub(super) struct Situation<'a> {
    pub rollout: &'a Rollout,
    /// The operator's.
    pub namespace: &'a str,
    pub node: &'a str,
    pub failing_package: &'a str,
    /// The first rollout before this one that has not finished on the node.
    pub earlier: Option<&'a str>,
    pub can_roll_back: bool,
}

/// Whether the remedy offers a rollback. Finding out if there can be one reads every node.
pub(super) fn may_call_for_rollback(reason: Reason) -> bool {
    use Reason::*;
    let is_gate = matches!(reason, Soak | NodeConditionGate | ObjectGate | PrometheusGate | Batch);
    is_gate || matches!(reason, StageFailed | NodeLost | VerificationFailed | RolloutStopped)
}

impl Situation<'_> {
    pub fn remedy(&self, reason: Reason, message: &str) -> Option<String> {
        let Self { rollout, namespace, node, failing_package, .. } = self;
        let (name, kind) = (&rollout.meta.name, rollout.flavor.singular());
        let edit = |what: &str| format!("{what}: kubectl edit {kind} {name}");
        let history = history_name(name);
        let retry = format!("refit retry {name} {node}");
        let or_roll_back = if self.can_roll_back { format!("; or refit rollback {name}") } else { String::new() };
        Some(match reason {
            Reason::StageFailed => {
                let rerun = format!("refit package rerun {failing_package} --rollout {name} --node {node}");
                format!("mend the cause, then {retry}; or from its first stage, {rerun}{or_roll_back}")
            }
            Reason::CheckFailed => edit("mend the node, or correct the check; it is tried again by itself"),
            Reason::AwaitingRelease => format!("refit release {node}"),
            Reason::Drifted => edit("put the node right by hand, or set drift.repair"),
            Reason::DriftPersists => format!("find out what undoes the package, then {retry}"),
            Reason::NodeLost => format!("find out what became of the machine, then {retry}{or_roll_back}"),
            Reason::NodeDeleted => format!("wait for the machine to register again, or give it up: {retry}"),
            Reason::ImagePullFailed => edit("correct the image, or the operator's IMAGE_PULL_SECRET"),
            Reason::RebootTimeout => format!("bring the node back; if it never went down, {retry}"),
            Reason::DrainTimeout => format!("let the pods be evicted, then {retry}"),
            Reason::DrainReleased => format!("let the pods be evicted; to try again at once, {retry}"),
            Reason::VerificationFailed => {
                let has_stopped = rollout.status.waits.iter().any(|wait| wait.reason == Reason::RolloutStopped);
                let then =
                    if has_stopped { format!("then refit retry {name}") } else { "and it goes on by itself".into() };
                format!("mend the node, {then}; if the loss is meant, {}{or_roll_back}", edit("change verify"))
            }
            Reason::PackageDoesNotFit => edit("make room on the node, or lower the package's resources"),
            Reason::PodStuck => "find out what its finalizer or its kubelet waits for: kubectl describe pod".into(),
            Reason::DrainRule => edit("let the pod end, or give its rule a shorter timeout"),
            Reason::ObjectGate if message.contains("rbac.gateResources") => {
                "grant the right; the gate is asked again".into()
            }
            Reason::NodeStateMalformed if message.contains("newer Refit") => "upgrade the operator".into(),
            Reason::NodeStateMalformed => format!("refit node reset {node} --rollout {name}"),
            Reason::RequestRefused => "lift the quota or policy that refuses it; the request is sent again".into(),
            Reason::InvalidSpec if message.contains("newer Refit") => "upgrade the operator".into(),
            Reason::InvalidSpec if message.starts_with(&format!("ConfigMap {history} ")) => format!(
                "make sure that the spec names no packages that were rolled back, then kubectl delete configmap -n {namespace} {history}"
            ),
            Reason::RollbackFailed => {
                format!("mend that node, then refit retry {name}")
            }
            Reason::RolledBack => after_rollback(rollout),
            Reason::NodeCordoned => format!("kubectl uncordon {node}"),
            Reason::PodPending => {
                format!("kubectl describe pod -n {namespace} -l {}={name}", rollout.flavor.key("name"))
            }
            Reason::EarlierRollout if let Some(earlier) = rolled_back_rollout(message) => {
                format!("correct the packages of {earlier}, or let this one pass: refit disable {earlier}")
            }
            Reason::InvalidSpec | Reason::DependencyUninstalled => edit("correct the spec"),
            Reason::DeploymentPolicyNotFound => edit("create the policy, or name another"),
            Reason::RolloutStopped => format!("mend the cause, then refit retry {name}{or_roll_back}"),
            Reason::DisruptionBudget => match named_budget(message) {
                Some((namespace, budget)) => format!("add a replica, or kubectl edit pdb -n {namespace} {budget}"),
                None => "add a replica or loosen the budget: kubectl get pdb -A".into(),
            },
            Reason::MultipleDisruptionBudgets => "let one budget select the pod: kubectl get pdb -A".into(),
            Reason::EvictionRefused => "have the webhook or policy allow the eviction, or delete the pod".into(),
            Reason::NonInterruptPod => format!("let the pod end, or pass the node over: refit node ignore {node}"),
            Reason::UnmanagedPod | Reason::EmptyDirData => edit("delete the pod, or allow its eviction in drainConfig"),
            Reason::LocalVolume => edit("mend that replica, or set drainConfig.placement to Ignore"),
            Reason::NoPlacement => edit("add room, or set drainConfig.placement to Prefer"),
            Reason::ApprovalRequired => format!("refit approve {name}"),
            Reason::Soak | Reason::NodeConditionGate | Reason::Batch if let Some(at) = message.find("refit retry") => {
                format!("find out why it was deleted, then {}{or_roll_back}", &message[at..])
            }
            Reason::Soak | Reason::NodeConditionGate if let Some(finished) = finished_node(message) => {
                format!(
                    "mend node {finished}, or have the gates pass it over: refit node ignore {finished}{or_roll_back}"
                )
            }
            Reason::Surge if message.ends_with("is being drained") => edit("add room, or turn drainConfig.surge off"),
            Reason::Surge if !message.ends_with("has yet to be Ready") => {
                edit("mend the replacement, or turn drainConfig.surge off")
            }
            Reason::ObjectGate => format!("mend the object, or {}{or_roll_back}", edit("correct gates.objects")),
            Reason::PrometheusGate | Reason::NodeConditionGate => {
                format!("mend the cause{or_roll_back}")
            }
            Reason::ControlPlane if rollout.status.node_priority.is_empty() => {
                format!("get the control-plane nodes going: refit status {name}")
            }
            Reason::Soak => edit("wait, or shorten gates.soak"),
            Reason::Freeze | Reason::OutsideWindow => edit("wait, or change the schedule"),
            Reason::TaintNotTolerated => edit("add to additionalTolerations, or leave the node out in nodeSelectors"),
            Reason::NodeIgnored => format!("refit node unignore {node}"),
            Reason::UnsupportedOS => edit("select kubernetes.io/os=linux"),
            Reason::NodeNotReady if rollout.status.node_priority.contains_key(*node) => {
                format!("mend it: kubectl describe node {node}; or give it up: refit node ignore {node}, and delete it")
            }
            Reason::NodeNotReady => {
                format!("mend it: kubectl describe node {node}; or {}", edit("set updateConfig.skipUnavailable"))
            }
            Reason::Paused => format!("refit resume {name}"),
            Reason::Disabled => format!("refit enable {name}"),
            Reason::MaxUnavailable if message.starts_with("MAX_UNAVAILABLE") => {
                "bring the named nodes back, or raise the operator's MAX_UNAVAILABLE; in the chart, \
                 controllerManager.manager.env.maxUnavailable"
                    .into()
            }
            Reason::MaxUnavailable => edit("bring the named nodes back, or raise the limit"),
            Reason::EarlierRollout => format!("wait, or let this one pass: refit disable {}", self.earlier?),
            Reason::FailureDomain if message.contains("are out: ") => {
                edit("bring the named nodes back, or take out updateConfig.failureDomain")
            }
            Reason::Batch | Reason::Budget | Reason::FailureDomain | Reason::ControlPlane => {
                let at_work: Vec<_> = rollout.status.node_priority.keys().filter(|other| other != node).collect();
                format!("wait for {}; see refit why {}", some_of(&at_work, 3), at_work.first()?)
            }
            // These pass by themselves.
            Reason::LoadBalancerWait
            | Reason::PullingImages
            | Reason::Verifying
            | Reason::Surge
            | Reason::PodsTerminating
            | Reason::VolumeDetach
            | Reason::OtherPackages
            | Reason::StageRunning
            | Reason::Checking
            | Reason::StaleView
            | Reason::Rebooting => return None,
        })
    }
}

pub(super) fn after_rollback(rollout: &Rollout) -> String {
    let (name, kind) = (&rollout.meta.name, rollout.flavor.singular());
    format!("correct the packages: kubectl edit {kind} {name}; or try them again: refit retry {name}")
}

/// The namespace and name, where the operator has judged the budget itself.
fn named_budget(message: &str) -> Option<(&str, &str)> {
    message.strip_prefix("PodDisruptionBudget ")?.split(' ').next()?.split_once('/')
}

/// The node that holds a gate.
fn finished_node(message: &str) -> Option<&str> {
    message.split_once("finished node ")?.1.split(' ').next()
}

fn rolled_back_rollout(message: &str) -> Option<&str> {
    message.strip_prefix("rollout ")?.strip_suffix(" goes first, and has been rolled back")
}
