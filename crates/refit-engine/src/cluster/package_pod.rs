//! What a package pod's status says of its stages.

use jiff::Timestamp;
use refit_api::{Flavor, Report, Stage, keys};
use refit_placement::wire::{self, ContainerStatus};
use refit_placement::{Phase, is_starting};
use serde::Deserialize;

use super::rollout_label;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PackagePod {
    pub key: String,
    pub uid: String,
    pub rollout: String,
    pub package: String,
    pub version: String,
    /// All the packages that share it, if several do.
    pub packages: Vec<String>,
    /// The ID of the attempt that it carries out; `None` for a pod of the upstream operator.
    pub attempt: Option<String>,
    /// What was stored on the node when it was ordered, as JSON.
    pub checkpoint: Option<String>,
    /// Of its package's ConfigMap, when the pod was ordered.
    pub edition: Option<String>,
    /// The number that upstream has given the node.
    pub node_order: Option<u32>,
    pub stages: Vec<Stage>,
    pub passed: Vec<Stage>,
    pub phase: Phase,
    pub of_job: bool,
    pub terminating: bool,
    pub started: bool,
    pub restarts: u32,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
    pub trouble: Option<Trouble>,
    /// What the agent has told last, if it was asked to.
    pub report: Option<Report>,
    /// When this process first saw [`Trouble::Stuck`].
    pub stuck_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Trouble {
    Exited {
        container: String,
        code: i32,
    },
    /// A container cannot be started, which may pass.
    Stuck {
        container: String,
        reason: String,
        message: String,
    },
    /// The kubelet refused or evicted the pod.
    Rejected {
        reason: String,
        message: String,
    },
}

#[derive(Deserialize)]
struct Purpose {
    name: String,
    version: String,
    stage: Stage,
}

pub(crate) fn last_container(package: &str, stage: Stage) -> String {
    if stage.is_interrupt() { "interrupt".into() } else { format!("{package}-{stage}check") }
}

/// The one container of a `host` package.
pub(crate) fn host_container(package: &str) -> String {
    format!("{package}-host")
}

pub(super) fn report(container: &ContainerStatus) -> Option<Report> {
    let end = container.state.terminated.as_ref().or(container.last_state.terminated.as_ref())?;
    Report::parse(&end.message)
}

fn succeeded(container: &ContainerStatus) -> bool {
    container.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0)
}

fn trouble(container: &ContainerStatus) -> Option<Trouble> {
    let name = container.name.clone();
    let waiting = container.state.waiting.as_ref();
    let ends = container.state.terminated.iter().chain(&container.last_state.terminated);
    let code = ends.map(|end| end.exit_code).find(|code| *code != 0);
    match waiting.map(|waiting| waiting.reason.as_str()).filter(|reason| !is_starting(reason)) {
        Some("CrashLoopBackOff") => Some(Trouble::Exited { container: name, code: code.unwrap_or(1) }),
        None => Some(Trouble::Exited { container: name, code: code? }),
        Some(reason) => {
            Some(Trouble::Stuck { container: name, reason: reason.into(), message: waiting?.message.clone() })
        }
    }
}

impl PackagePod {
    pub fn read(pod: &wire::Pod) -> Option<Self> {
        let (meta, status) = (&pod.metadata, &pod.status);
        let rollout = rollout_label(meta)?.clone();
        let purpose = Flavor::ALL.iter().find_map(|flavor| meta.annotations.get(&flavor.key("package")))?;
        let purpose: Purpose = serde_json::from_str(purpose).ok()?;
        let listed = meta.annotations.get(keys::STAGES).map(|list| list.split(',').flat_map(str::parse).collect());
        let stages: Vec<Stage> = listed.unwrap_or(vec![purpose.stage]);
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses);
        let has_passed = |stage: &Stage| {
            let last = [last_container(&purpose.name, *stage), host_container(&purpose.name)];
            status.phase == Phase::Succeeded
                || containers().any(|container| last.contains(&container.name) && succeeded(container))
        };
        let trouble = containers().filter(|container| !succeeded(container)).find_map(trouble);
        let rejected = status.phase == Phase::Failed && (trouble.is_none() || !status.reason.is_empty());
        Some(Self {
            key: meta.key(),
            uid: meta.uid.clone(),
            rollout,
            attempt: meta.labels.get(keys::RUN).cloned(),
            checkpoint: meta.annotations.get(keys::CHECKPOINT).cloned(),
            edition: meta.annotations.get(keys::EDITION).cloned(),
            node_order: pod.node_order(),
            passed: stages.iter().copied().filter(has_passed).collect(),
            stages,
            phase: status.phase,
            of_job: meta.owner_references.iter().any(|owner| owner.kind == "Job"),
            terminating: meta.deletion_timestamp.is_some(),
            started: status.phase != Phase::Pending
                || containers()
                    .any(|c| c.state.running.is_some() || c.state.terminated.is_some() || c.restart_count > 0),
            restarts: containers().map(|container| container.restart_count).max().unwrap_or(0),
            created: meta.creation_timestamp.unwrap_or_default(),
            ended: containers().filter_map(|container| container.state.terminated.as_ref()?.finished_at).max(),
            trouble: match rejected {
                true => Some(Trouble::Rejected { reason: status.reason.clone(), message: status.message.clone() }),
                false => trouble,
            },
            report: containers().rev().find_map(report),
            packages: meta
                .annotations
                .get(keys::PACKAGES)
                .iter()
                .flat_map(|list| list.split(','))
                .map(String::from)
                .collect(),
            stuck_since: None,
            package: purpose.name,
            version: purpose.version,
        })
    }

    pub fn runs(&self, package: &str) -> bool {
        self.package == package || self.packages.iter().any(|name| name == package)
    }

    pub fn succeeded(&self) -> bool {
        self.passed.len() == self.stages.len()
    }

    /// Whether it may still change the host.
    pub fn is_live(&self) -> bool {
        !self.phase.is_finished() && !self.succeeded()
    }

    pub fn is_upstreams(&self) -> bool {
        self.attempt.is_none()
    }

    pub fn is_interrupt(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_interrupt())
    }

    pub fn is_stuck(&self) -> bool {
        matches!(self.trouble, Some(Trouble::Stuck { .. }))
    }
}
