//! The operator's shell: it feeds the engine from the watches, and carries its requests to the server.

use jiff::Timestamp;
use refit_engine::{Action, NodePatch, Object, PodOrder, Reply, Resource, Task, Verb, Write};
use serde_json::{Value, json};

use super::kubelet::Work;
use super::server::{Event, is_finished};
use super::{LEDGER, World, commands, tenants, workloads};
use crate::safety;

fn show(world: &mut World, resource: Resource, event: Event) {
    match event {
        Event::Stored(object) => world.engine.observe(object, world.now),
        Event::Gone(key) => world.engine.forget(resource, &key, world.now),
    }
}

/// Shows the engine the next events of one watch.
pub fn deliver(world: &mut World, resource: Resource, most: usize) {
    for _ in 0..most {
        let Some(event) = world.server.watches.get_mut(&resource).and_then(|queue| queue.pop_front()) else { break };
        show(world, resource, event);
    }
    world.server.watches.retain(|_, queue| !queue.is_empty());
}

/// The watch starts again, so the engine never sees the versions in between.
pub fn relist(world: &mut World, resource: Resource) {
    world.server.relist(resource).into_iter().for_each(|event| show(world, resource, event));
}

pub fn execute(world: &mut World, Task { lane, action }: &Task) -> Reply {
    world.writes += usize::from(!matches!(action, Action::Recheck(_) | Action::Probe(_)));
    let outcome = match action {
        Action::PatchNode(NodePatch { name, .. }) | Action::Write(Write { key: name, .. })
            if world.refused_name.as_ref().is_some_and(|part| name.contains(part)) =>
        {
            Reply::Refused("denied by a policy".into())
        }
        Action::PatchNode(patch) => patch_node(world, patch),
        Action::CreatePod(order) => create_pod(world, order),
        Action::DeletePod { key, uid, grace } => {
            safety::observe(world, safety::Event::PodDeleted(key));
            remove_pod(world, key, uid, *grace)
        }
        Action::Evict { key, uid, grace } => {
            world.evictions.push(key.clone());
            safety::observe(world, safety::Event::Evicting(key));
            tenants::intercept_eviction(world, key).map_or_else(|| remove_pod(world, key, uid, *grace), Reply::Refused)
        }
        Action::Recheck(node) => recheck(world, node),
        Action::Write(request) => write(world, request),
        Action::Probe(rollout) if rollout.spec.gates.as_ref().is_some_and(|gates| gates.prometheus.is_empty()) => {
            world.alert.clone().map_or(Reply::Probed(None), Reply::ObjectHolds)
        }
        Action::Probe(_) => Reply::Probed(world.alert.clone()),
    };
    if world.traces {
        let conflict = if matches!(outcome, Reply::Stale) { " (conflict)" } else { "" };
        world.say(format_args!("{lane:?}{conflict} {}", describe(action)));
    }
    outcome
}

fn describe(action: &Action) -> String {
    let text = match action {
        Action::PatchNode(patch) => patch.body().to_string(),
        Action::CreatePod(order) => format!("create {} as number {}", order.name(), order.order),
        Action::Write(Write { verb, body, .. }) => {
            let shown = [&body["data"], &body["status"]["waits"], &body["status"]["status"]];
            format!("{verb:?} {}", shown.iter().find(|part| !part.is_null()).unwrap_or(&&body["metadata"]))
        }
        Action::Probe(_) => String::new(),
        other => format!("{other:?}"),
    };
    text.replace(['\\', '"'], "")
}

fn patch_node(world: &mut World, patch: &NodePatch) -> Reply {
    if world.server.nodes.get(&patch.name).is_none_or(|node| node.version != patch.version) {
        return Reply::Stale;
    }
    safety::observe(world, safety::Event::Patching(patch));
    world.notices.extend(patch.notices.iter().cloned());
    world.server.change_node(&patch.name, |node| patch.apply(node));
    world.server.reply(Resource::Node)
}

fn create_pod(world: &mut World, order: &PodOrder) -> Reply {
    let key = format!("skyhook/{}", order.name());
    if world.refuses_pods {
        return Reply::Refused("exceeded quota".into());
    }
    if world.server.get(Resource::Pod, &key).is_some() {
        return Reply::Stale;
    }
    let mut manifest = order.manifests().1;
    let (mut metadata, mut volumes) = (manifest["metadata"].take(), manifest["spec"]["volumes"].take());
    volumes.as_array_mut().unwrap().retain(|volume| volume["configMap"].is_object());
    // The node's metadata is for the package's scripts, and would only slow the server down.
    metadata["annotations"].as_object_mut().unwrap().retain(|key, _| !key.ends_with(".json"));
    metadata["annotations"]["machine"] = world.safety.machine_of(&order.node.uid).into();
    metadata["creationTimestamp"] = json!(world.now);
    let mut pod = json!({"spec": {"nodeName": order.node.name, "tolerations": [{"operator": "Exists"}]}});
    pod["metadata"] = metadata;
    pod["spec"]["volumes"] = volumes;
    safety::observe(world, safety::Event::Creating(&Work::of(order, &pod)));
    world.server.put(Resource::Pod, &key, pod);
    world.orders.insert(key, order.clone());
    Reply::Done(None)
}

fn remove_pod(world: &mut World, key: &str, uid: &str, grace: Option<i64>) -> Reply {
    let Some(pod) = world.server.get(Resource::Pod, key).filter(|pod| pod["metadata"]["uid"] == uid) else {
        return Reply::Stale;
    };
    if pod["metadata"]["labels"]["refuse"].is_string() {
        return Reply::Refused("denied by a webhook".into());
    }
    if grace == Some(0) || is_finished(pod) {
        world.server.remove(Resource::Pod, key);
    } else if workloads::admit_eviction(world, key) {
        let now = json!(world.now);
        world.server.change(Resource::Pod, key, |pod| pod["metadata"]["deletionTimestamp"] = now);
    } else {
        return Reply::Refused("Cannot evict pod as it would violate the pod's disruption budget.".into());
    }
    Reply::Done(None)
}

fn recheck(world: &mut World, name: &str) -> Reply {
    let Some(node) = world.server.nodes.get(name).cloned() else { return Reply::Stale };
    let is_cached = |pod: &Value| {
        let created = pod["metadata"]["creationTimestamp"].as_str().filter(|_| !world.cache_lag.is_zero());
        created.is_none_or(|created| created.parse::<Timestamp>().unwrap() + world.cache_lag <= world.now)
    };
    let unfinished = world.server.pods_on(name).filter(|(_, pod)| !is_finished(pod) && is_cached(pod));
    let pods = unfinished.map(|(key, pod)| (key.clone(), pod["metadata"]["uid"].as_str().unwrap().into())).collect();
    safety::observe(world, safety::Event::Read(name));
    Reply::Rechecked(Object::from_node(node), pods)
}

fn write(world: &mut World, write: &Write) -> Reply {
    if (write.verb, write.resource) == (Verb::Create, Resource::Pod) {
        let mut write = write.clone();
        write.body["metadata"]["creationTimestamp"] = json!(world.now);
        let machine = world.machines.get(write.body["spec"]["nodeName"].as_str().unwrap()).map(|machine| &machine.id);
        write.body["metadata"]["annotations"] = json!({"machine": machine});
        return world.server.write(&write);
    }
    if let (Verb::Delete, Resource::Custom(_)) = (write.verb, write.resource) {
        let stored = world.server.get(write.resource, &write.key).map(|stored| &stored["metadata"]["resourceVersion"]);
        if stored != Some(&write.body["preconditions"]["resourceVersion"]) {
            return Reply::Stale;
        }
        world.delete(&write.key);
        return Reply::Done(None);
    }
    let logs_batches = write.key == LEDGER && world.batches.is_some();
    let before = logs_batches.then(|| accounts(world));
    let owner = write.body["metadata"]["ownerReferences"][0]["name"].as_str().unwrap_or_default();
    let is_history = write.body["data"]["history.json"].is_string();
    let mark_before = is_history.then(|| rolled_back(world, owner));
    world.status_writes += usize::from(write.verb == Verb::ReplaceStatus);
    let outcome = world.server.write(write);
    if mark_before.is_some_and(|before| rolled_back(world, owner).is_some_and(|mark| Some(mark) != before)) {
        safety::observe(world, safety::Event::RolledBack(owner));
    }
    if let Reply::Done(_) = outcome {
        world.notices.extend(write.notices.iter().cloned());
        if write.key == LEDGER {
            safety::observe(world, safety::Event::StateStored);
        }
    }
    if let Some(before) = before {
        let batches = new_batches(&before, &accounts(world));
        world.batches.as_mut().unwrap().extend(batches);
    }
    outcome
}

/// The revision that the rollout's history marks.
fn rolled_back(world: &World, rollout: &str) -> Option<String> {
    commands::history(world, rollout)?.rolled_back().map(String::from)
}

fn accounts(world: &World) -> Value {
    let text = world.server.get(Resource::ConfigMap, LEDGER).and_then(|map| map["data"]["ledger.json"].as_str());
    serde_json::from_str::<Value>(text.unwrap_or("{}")).unwrap()["accounts"].take()
}

/// The nodes that a write to the ledger has put into batches, in the order of their numbers.
fn new_batches(before: &Value, after: &Value) -> Vec<Vec<String>> {
    let mut batches = Vec::new();
    for (rollout, account) in after.as_object().into_iter().flatten() {
        let mut slots: Vec<_> = account["holds"].as_object().into_iter().flatten().collect();
        slots.retain(|(node, slot)| {
            slot["batch"].is_string() && before[rollout]["holds"][node]["ticket"] != slot["ticket"]
        });
        slots.sort_by_key(|(_, slot)| slot["order"].as_u64());
        if !slots.is_empty() {
            batches.push(slots.into_iter().map(|(node, _)| node.clone()).collect());
        }
    }
    batches
}
