//! Devices and attach limits, held against the real scheduler.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use refit_lab::objects::{self, ZONE, node_name, rebooting, skyhook, with};
use refit_lab::{Lab, Parts};
use refit_placement::{Cluster, DeviceKind, DeviceObject, Pod, Refusal, wire};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::placement::{pick, schedule};
use crate::support::*;

const RESOURCE: &str = "/apis/resource.k8s.io/v1";
const STORAGE: &str = "/apis/storage.k8s.io/v1";
const GPU: &str = "gpu.example.com";
const NIC: &str = "nic.example.com";
const DISKS: [&str; 2] = ["a.csi.example.com", "b.csi.example.com"];
const NUMA: &str = "bus.example.com/numa";
const NODES: usize = 3;
const VOLUMES: usize = 8;
const CLUSTERS: u64 = 10;
const PODS_EACH: usize = 18;

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

fn classes() -> [Value; 2] {
    [("gpu", GPU), ("nic", NIC)].map(|(name, driver)| {
        resource("DeviceClass", name, json!({"selectors": cel(&format!("device.driver == '{driver}'"))}))
    })
}

fn slice(driver: &str, pool: &str, generation: usize, reach: Value, devices: Value) -> Value {
    let spec = json!({"driver": driver, "pool": {"name": pool, "generation": generation, "resourceSliceCount": 1}, "devices": devices});
    resource("ResourceSlice", &format!("{pool}.{generation}.{driver}"), with(spec, reach))
}

fn random_devices(rng: &mut Rng, count: usize) -> Value {
    let device = |index| {
        let mut attributes = json!({
            "model": {"string": pick(rng, &["H100", "H100", "A100"])},
            "compute": {"version": pick(rng, &["8.0.0", "9.0.0", "10.0.0-rc.1"])},
        });
        if rng.u8(..8) > 0 {
            attributes[NUMA] = json!({"int": rng.u8(..2)});
        }
        let capacity = json!({"memory": {"value": pick(rng, &["40Gi", "80Gi", "80G"])}});
        json!({"name": format!("device-{index}"), "attributes": attributes, "capacity": capacity})
    };
    (0..count).map(device).collect()
}

/// Each node has GPUs, an outdated slice of them and attach limits. One zone shares some network cards.
fn random_cluster(rng: &mut Rng) -> Vec<Value> {
    let zone =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["zone-a"]}]}]});
    let mut objects = vec![slice(NIC, "zone", 1, json!({"nodeSelector": zone}), random_devices(rng, 2))];
    for node in (0..NODES).map(node_name) {
        for (driver, generation, most) in [(GPU, 1, 4), (GPU, 2, 8), (NIC, 1, 3)] {
            let count = rng.usize(1..=most);
            objects.push(slice(driver, &node, generation, json!({"nodeName": node}), random_devices(rng, count)));
        }
        let drivers = DISKS.map(|name| json!({"name": name, "nodeID": node, "allocatable": {"count": rng.u8(1..3)}}));
        let storage = |kind: &str, spec| json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": node}, "spec": spec});
        objects.push(storage("CSINode", json!({"drivers": drivers[..rng.usize(1..=2)]})));
        if let Some(volume) = Some(rng.usize(..2 * VOLUMES)).filter(|volume| *volume < VOLUMES) {
            let source = json!({"persistentVolumeName": format!("disk{volume}")});
            objects.push(storage(
                "VolumeAttachment",
                json!({"attacher": DISKS[volume % 2], "nodeName": node, "source": source}),
            ));
        }
    }
    objects
}

fn random_choice(rng: &mut Rng, most: Value) -> Value {
    let (class, driver) = pick(rng, &[("gpu", GPU), ("gpu", GPU), ("gpu", GPU), ("nic", NIC)]);
    let selector = pick(
        rng,
        &[
            "device.attributes['DRIVER'].model == 'H100'",
            "device.capacity['DRIVER'].memory.compareTo(quantity('75Gi')) >= 0",
            "device.attributes['DRIVER'].compute.isGreaterThan(semver('8.5.0'))",
            "cel.bind(bus, device.attributes['bus.example.com'], has(bus.numa) && bus.numa == 1)",
            "device.attributes['other.example.com'].?model.orValue('a') == 'a' && device.attributes['DRIVER'].model.lowerAscii().startsWith('a')",
        ],
    );
    let amount = pick(rng, &[json!({}), json!({}), json!({}), json!({"count": 2}), json!({"count": 3}), most]);
    with(
        amount,
        json!({"deviceClassName": class, "selectors": rng.bool().then(|| cel(&selector.replace("DRIVER", driver)))}),
    )
}

fn random_claim(rng: &mut Rng) -> Value {
    let (mut requests, mut names) = (Vec::new(), Vec::new());
    for name in &["first", "second"][..pick(rng, &[1, 1, 2])] {
        names.push(name.to_string());
        requests.push(if rng.u8(..3) == 0 {
            names.push(format!("{name}/best"));
            json!({"name": name, "firstAvailable": (["best", "else"].map(|name| with(random_choice(rng, json!({"count": 4})), json!({"name": name}))))})
        } else {
            json!({"name": name, "exactly": random_choice(rng, json!({"allocationMode": "All"}))})
        });
    }
    let attribute = pick(rng, &[NUMA, NUMA, "gpu.example.com/model"]);
    let constraint = json!({"matchAttribute": attribute, "requests": rng.bool().then(|| [pick(rng, &names)])});
    // `All` against a constraint makes the scheduler fail, which is no verdict.
    let is_constrained = rng.bool() && !json!(requests).to_string().contains("\"All\"");
    json!({"devices": {"requests": requests, "constraints": is_constrained.then_some([constraint])}})
}

/// The pod, after the claim or the template that it names. It may share an earlier pod's claim.
fn random_pod(rng: &mut Rng, name: &str, claims: &mut Vec<String>) -> Vec<Value> {
    let (mut objects, mut spec) = (Vec::new(), json!({"terminationGracePeriodSeconds": 0}));
    match rng.u8(..8) {
        0 | 1 => {}
        2 if !claims.is_empty() => {
            spec["resourceClaims"] = json!([{"name": "c", "resourceClaimName": pick(rng, claims)}])
        }
        3 | 4 => {
            objects.push(resource("ResourceClaimTemplate", name, json!({"spec": random_claim(rng)})));
            spec["resourceClaims"] = json!([{"name": "c", "resourceClaimTemplateName": name}]);
        }
        _ => {
            claims.push(name.into());
            objects.push(resource("ResourceClaim", name, random_claim(rng)));
            spec["resourceClaims"] = json!([{"name": "c", "resourceClaimName": name}]);
        }
    }
    let count = if spec["resourceClaims"].is_null() { rng.usize(1..=2) } else { usize::from(rng.u8(..6) == 0) };
    let volumes = rng.choose_multiple(0..VOLUMES, count).into_iter().map(|index| format!("disk{index}"));
    spec["volumes"] = volumes.map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}})).collect();
    // A pod that names its node tests the verdict on that node alone.
    spec["nodeSelector"] = json!(rng.bool().then(|| json!({"kubernetes.io/hostname": node_name(rng.usize(..NODES))})));
    objects.push(with(objects::pod(name, ""), json!({"spec": spec})));
    objects
}

/// Calls `each` with the key of each object at the path.
fn each<W: DeserializeOwned, T: From<W>>(lab: &Lab, path: &str, mut each: impl FnMut(&str, T)) {
    for object in lab.list(path) {
        let key = serde_json::from_value::<wire::Named>(object.clone()).unwrap().metadata.key();
        each(&key, serde_json::from_value::<W>(object).unwrap().into());
    }
}

fn read_devices<W: DeserializeOwned>(lab: &Lab, cluster: &mut Cluster, kind: DeviceKind, plural: &str)
where
    DeviceObject: From<W>,
{
    each::<W, _>(lab, &format!("{RESOURCE}/{plural}"), |key, object| {
        cluster.set_device_object(kind, key, Some(object))
    });
}

fn read_cluster(lab: &Lab) -> Cluster {
    let mut cluster = Cluster::default();
    each::<wire::Node, _>(lab, "/api/v1/nodes", |key, node| cluster.set_node(key, Some(node)));
    each::<wire::Claim, _>(lab, "/api/v1/persistentvolumeclaims", |key, claim| cluster.set_claim(key, Some(claim)));
    each::<wire::Volume, _>(lab, "/api/v1/persistentvolumes", |key, volume| cluster.set_volume(key, Some(volume)));
    each::<wire::CsiNode, _>(lab, &format!("{STORAGE}/csinodes"), |key, node| {
        cluster.set_attach_limits(key, Some(node))
    });
    for attachment in lab.list(&format!("{STORAGE}/volumeattachments")) {
        let [node, volume] =
            ["/spec/nodeName", "/spec/source/persistentVolumeName"].map(|path| attachment.pointer(path).unwrap());
        cluster.set_attached(node.as_str().unwrap(), volume.as_str().unwrap(), true);
    }
    read_devices::<wire::DeviceClass>(lab, &mut cluster, DeviceKind::Class, "deviceclasses");
    read_devices::<wire::ResourceSlice>(lab, &mut cluster, DeviceKind::Slice, "resourceslices");
    cluster
}

#[test]
fn devices_and_attach_limits_are_predicted_as_the_scheduler_decides() -> Result<()> {
    let lab = Lab::bare(Parts::Controllers)?;
    let disk = |index: usize| {
        let name = format!("disk{index}");
        objects::bound_volume(&name, json!({"csi": {"driver": DISKS[index % 2], "volumeHandle": name}}))
    };
    lab.create_all((0..NODES).map(objects::node).chain(classes()).chain((0..VOLUMES).flat_map(disk)))?;
    let (mut fits, mut refusals, mut causes) = (0, 0, HashSet::new());
    for seed in 0..CLUSTERS {
        let (mut rng, mut claims) = (Rng::with_seed(seed), Vec::new());
        let all_claims = format!("{RESOURCE}/namespaces/default/resourceclaims");
        let others = [
            format!("{RESOURCE}/resourceslices"),
            format!("{STORAGE}/csinodes"),
            format!("{STORAGE}/volumeattachments"),
        ];
        lab.delete("/api/v1/namespaces/default/pods")?;
        others.iter().chain([&all_claims]).try_for_each(|path| lab.delete(path))?;
        lab.until("the claims are gone", || lab.list(&all_claims).is_empty())?;
        lab.create_all(random_cluster(&mut rng))?;
        let mut cluster = read_cluster(&lab);
        std::thread::sleep(Duration::from_secs(1));
        for index in 0..PODS_EACH {
            let objects = random_pod(&mut rng, &format!("pod-{seed}-{index}"), &mut claims);
            let (manifest, claim) = objects.split_last().unwrap();
            lab.create_all(claim.to_vec())?;
            read_devices::<wire::ResourceClaim>(&lab, &mut cluster, DeviceKind::Claim, "resourceclaims");
            read_devices::<wire::ResourceClaimTemplate>(
                &lab,
                &mut cluster,
                DeviceKind::Template,
                "resourceclaimtemplates",
            );
            let mut pod: Pod = serde_json::from_value::<wire::Pod>(lab.create(manifest)?)?.into();
            let (predicted, bound) = (cluster.fitting_nodes(&pod), schedule(&lab, manifest)?);
            let agrees = match &bound {
                Some(node) => predicted.as_ref().is_ok_and(|nodes| nodes.contains(&node.as_str())),
                None => predicted.is_err(),
            };
            let state = || json!([objects, lab.list(&others[0]), lab.list(&all_claims)]);
            assert!(agrees, "seed {seed}: predicted {predicted:?}, bound to {bound:?}: {}", state());
            causes.extend(
                predicted
                    .err()
                    .into_iter()
                    .flat_map(|refusals| refusals.counts.into_keys())
                    .map(|cause| format!("{cause:?}")),
            );
            (fits, refusals) = (fits + usize::from(bound.is_some()), refusals + usize::from(bound.is_none()));
            if let Some(node) = bound {
                pod.node = node;
                cluster.set_pod(&pod.key.clone(), Some(pod));
            }
        }
    }
    note(&format!("the scheduler agreed on {fits} pods with devices or volumes that fit, and {refusals} that do not"));
    let expected = [Refusal::Devices, Refusal::AttachLimit(DISKS[0].into())].map(|cause| format!("{cause:?}"));
    assert!(
        fits > 50 && refusals > 50 && expected.iter().all(|cause| causes.contains(cause)),
        "{fits} {refusals} {causes:?}"
    );
    Ok(())
}

/// Three replicas on four nodes of one GPU each: only one node can be out at a time.
#[test]
fn a_rollout_leaves_room_for_claimed_devices_as_planned() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::Controllers, 4)?;
    let gpu = json!([{"name": "gpu", "attributes": {"model": {"string": ""}}}]);
    let slices = (0..4).map(node_name).map(|node| slice(GPU, &node, 1, json!({"nodeName": node}), gpu.clone()));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "selectors": cel(&format!("device.attributes['{GPU}'].model == ''"))}});
    let template = resource("ResourceClaimTemplate", "one", json!({"spec": {"devices": {"requests": [request]}}}));
    lab.create_all(slices.chain(classes()).chain([template]))?;
    let serve = objects::deployment(
        "serve",
        3,
        json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}),
    );
    lab.create(&serve)?;
    lab.until_available(&serve)?;

    let snapshot = lab.dir().join("snapshot.json");
    std::fs::write(&snapshot, expect(&lab, "snapshot", &[]))?;
    let rollout = |placement| {
        skyhook(
            "r",
            json!({"interruptionBudget": {"count": 2}, "drainConfig": {"placement": placement}, "packages": rebooting()}),
        )
    };
    let mut plan = lab.command(REFIT);
    plan.args(["plan", "-f", "-", "--snapshot"]).arg(&snapshot);
    let (code, text) = run(&mut plan, rollout("Prefer").to_string().as_bytes());
    let expected = ["lack the devices that it claims", "The largest limit with no blocker is 1 node"];
    assert!(code == 3 && expected.iter().all(|part| text.contains(part)), "{text}");

    let rollout = lab.create(&rollout("Require"))?;
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 4, 1);
    Ok(())
}
