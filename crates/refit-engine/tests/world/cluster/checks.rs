//! What a kubelet and the agent make of a pod that only runs checks.

use refit_api::agent::{RESOURCE_ID, ResourceId};
use refit_api::{Report, keys};
use refit_engine::Resource;
use serde_json::{Value, json};

use super::kubelet::mounted_files;
use super::server::is_finished;
use super::{Fate, World};
use crate::safety::{self, Event};

pub fn is_check(pod: &Value) -> bool {
    pod["metadata"]["labels"][keys::CHECKS_FOR].is_string()
}

/// Returns whether anything changed.
pub fn run(world: &mut World, key: &str) -> bool {
    let pod = world.server.get(Resource::Pod, key).unwrap().clone();
    let node = pod["spec"]["nodeName"].as_str().unwrap();
    if is_finished(&pod) || pod["metadata"]["annotations"]["machine"] != world.machines[node].id {
        return false;
    }
    let status = match (world.fate)(node, "check") {
        Fate::Hang => json!({"phase": "Running"}),
        Fate::Rejected | Fate::Evicted => json!({"phase": "Failed", "reason": "OutOfpods"}),
        Fate::PullError => {
            let waiting = json!({"name": "init", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
            json!({"phase": "Pending", "initContainerStatuses": [waiting]})
        }
        fate => {
            let containers = pod["spec"]["containers"].as_array().unwrap().iter();
            let statuses: Option<Vec<_>> = containers.map(|container| inspect(world, &pod, container, fate)).collect();
            let Some(statuses) = statuses else { return false };
            world.checks.push((node.into(), world.now));
            json!({"phase": "Succeeded", "containerStatuses": statuses})
        }
    };
    let changes = status != pod["status"];
    if changes {
        world.say(format_args!("{key} {status}"));
        world.server.change(Resource::Pod, key, |pod| pod["status"] = status);
    }
    changes
}

/// A package that reboots passes only once the machine has booted with it. `None` while its ConfigMap is missing.
fn inspect(world: &mut World, pod: &Value, container: &Value, fate: Fate) -> Option<Value> {
    let id = container["env"].as_array()?.iter().find(|variable| variable["name"] == RESOURCE_ID)?;
    let ResourceId { package, version, .. } = ResourceId::parse(id["value"].as_str()?)?;
    let (node, rollout) = (pod["spec"]["nodeName"].as_str()?, pod["metadata"]["labels"][keys::CHECKS_FOR].as_str()?);
    let content = (version, mounted_files(world, pod, &package)?);
    let (machine, key) = (&world.machines[node], (rollout.to_owned(), package.clone()));
    let is_undone = package == "tuning" && world.settings.reapply_on_reboot && machine.undone.contains(rollout);
    let is_amiss = machine.drifted.contains(&key) || machine.awaiting_boot.contains(&key) || is_undone;
    let report = match fate {
        Fate::Fail => Report::Error("the check script cannot run: exit code 127".into()),
        _ if machine.installed.get(&key) == Some(&content) && !is_amiss => Report::Passed,
        _ => Report::Differs(vec![format!("check: exit code 1 (at {})", world.now)]),
    };
    safety::observe(world, Event::Checked { node, rollout, package: &package, has_passed: report == Report::Passed });
    Some(json!({"name": container["name"], "state": {"terminated": {"exitCode": 0, "message": report.to_message()}}}))
}
