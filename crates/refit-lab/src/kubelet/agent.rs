//! What the agent would make of a pod: the work that it asks for, and the reports of its containers.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, Pod};
use refit_api::Report;
use refit_api::agent::{self, HostMode, Payload, ResourceId};

/// What a package pod asks for.
#[derive(Debug, Clone)]
pub struct Work {
    pub node: String,
    pub package: String,
    /// Without the checks that follow steps.
    pub modes: Vec<String>,
    pub order: u32,
    pub payload: Option<Payload>,
    pub resource_id: String,
}

/// The nodes and packages whose checks pass.
pub type Matching = HashSet<(String, String)>;

pub fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers))
}

fn variable<'a>(container: &'a Container, name: &str) -> Option<&'a String> {
    container.env.iter().flatten().find(|variable| variable.name == name)?.value.as_ref()
}

pub fn package_of(container: &Container) -> Option<String> {
    Some(ResourceId::parse(variable(container, agent::RESOURCE_ID)?)?.package)
}

fn inspects(mode: &str) -> bool {
    mode == agent::INSPECT || mode.parse() == Ok(HostMode::HostInspect)
}

impl Work {
    pub(super) fn of(pod: &Pod, node: &str) -> Option<Self> {
        let variable = |name| containers(pod).find_map(|container| variable(container, name));
        let resource_id = variable(agent::RESOURCE_ID)?.clone();
        let calls = || containers(pod).filter(|c| c.command.is_none()).filter_map(|c| c.args.as_ref());
        Some(Self {
            node: node.into(),
            package: resource_id.split('_').nth(1)?.into(),
            modes: calls().map(|args| args[0].clone()).filter(|mode| !mode.ends_with("-check")).collect(),
            order: variable(agent::NODE_ORDER)?.parse().ok()?,
            payload: calls().find_map(|args| Payload::decode(args.get(3)?).ok()),
            resource_id,
        })
    }

    /// Whether it only runs checks, outside a turn.
    pub fn is_check(&self) -> bool {
        self.modes.first().is_some_and(|mode| inspects(mode))
    }
}

/// The termination message of a container that has succeeded.
pub fn message(container: &Container, node: &str, matching: &Matching) -> Option<String> {
    let mode = container.args.as_ref()?.first()?;
    let report = match inspects(mode) {
        true if matching.contains(&(node.into(), package_of(container)?)) => Report::Passed,
        true => Report::Differs(vec!["check: exit code 1".into()]),
        false => (mode.parse() == Ok(HostMode::HostRun)).then_some(Report::Exited(0))?,
    };
    Some(report.to_message())
}
