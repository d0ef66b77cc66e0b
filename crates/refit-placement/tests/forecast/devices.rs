//! What a drain does to devices. The allocation itself is held against the real scheduler in the `refit` crate.

use refit_placement::DeviceKind;

use super::*;

/// One GPU on each node, of which the first `taken` are allocated to the claims `claim0`, `claim1` and so on.
fn with_gpus(nodes: usize, taken: &[&[&str]], pods: Vec<Value>, device: Value) -> Cluster {
    let mut cluster = cluster(&vec![0; nodes], pods);
    let class = json!({"spec": {
        "extendedResourceName": "nvidia.com/gpu",
        "selectors": [{"cel": {"expression": "device.attributes['gpu.example.com'].whole"}}],
    }});
    cluster.set_device_object(DeviceKind::Class, "gpu", Some(from_value::<wire::DeviceClass>(class).unwrap().into()));
    let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}});
    let template = from_value::<wire::ResourceClaimTemplate>(json!({"spec": {"spec": spec}})).unwrap();
    cluster.set_device_object(DeviceKind::Template, "default/one", Some(template.into()));
    for index in 0..nodes {
        let node = format!("n{index}");
        let slice = json!({"spec": {"driver": "gpu.example.com", "nodeName": node, "pool": {"name": node}, "devices": [device]}});
        cluster.set_device_object(
            DeviceKind::Slice,
            &node,
            Some(from_value::<wire::ResourceSlice>(slice).unwrap().into()),
        );
        let Some(consumers) = taken.get(index) else { continue };
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let status = json!({
            "allocation": {
                "devices": {"results": [{"driver": "gpu.example.com", "pool": node, "device": "gpu"}]},
                "nodeSelector": {"nodeSelectorTerms": [term]},
            },
            "reservedFor": consumers.iter().map(|name| json!({"name": name})).collect::<Value>(),
        });
        let claim = from_value::<wire::ResourceClaim>(json!({"spec": spec, "status": status})).unwrap();
        cluster.set_device_object(DeviceKind::Claim, &format!("default/claim{index}"), Some(claim.into()));
    }
    cluster
}

fn gpu() -> Value {
    json!({"name": "gpu", "attributes": {"whole": {"bool": true}}})
}

fn from_template(name: &str, index: usize) -> Value {
    let mut pod = pod(
        name,
        &format!("n{index}"),
        json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}),
    );
    pod["status"]["resourceClaimStatuses"] = json!([{"name": "gpu", "resourceClaimName": format!("claim{index}")}]);
    pod
}

#[test]
fn a_device_goes_to_one_pod_and_is_free_again_once_that_has_moved() {
    let mut cluster = with_gpus(3, &[&["a"], &["b"]], vec![from_template("a", 0), from_template("b", 1)], gpu());
    assert_eq!(fates(&mut cluster, &["n0", "n1"]), ["a>n2", "b stranded"]);
    assert_eq!(fates(&mut cluster, &["n1"]), ["b>n2"], "a forecast leaves no trace");
    let moved = cluster.pod("default/a").unwrap().clone();
    cluster.rebind(&moved, "n2");
    assert_eq!(fates(&mut cluster, &["n1"]), ["b>n0"]);
}

#[test]
fn a_shared_claim_moves_only_with_all_its_pods() {
    let user = |name| pod(name, "n0", json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "claim0"}]}));
    assert_eq!(fates(&mut with_gpus(3, &[&["a", "b"]], vec![user("a"), user("b")], gpu()), &["n0"]), ["a>n1", "b>n1"]);
    assert_eq!(fates(&mut with_gpus(3, &[&["a", "staying"]], vec![user("a")], gpu()), &["n0"]), ["a stranded"]);
}

#[test]
fn an_extended_resource_may_come_from_a_class() {
    let mut pods = vec![trainer("a", "n0"), trainer("b", "n1")];
    for (index, pod) in pods.iter_mut().enumerate() {
        pod["status"]["extendedResourceClaimStatus"] = json!({"resourceClaimName": format!("claim{index}")});
    }
    assert_eq!(fates(&mut with_gpus(3, &[&["a"], &["b"]], pods.clone(), gpu()), &["n0", "n1"]), ["a>n2", "b stranded"]);
    assert_eq!(fates(&mut cluster(&[0; 3], pods), &["n0"]), ["a?"], "with no class, as in an old snapshot");
}

#[test]
fn what_is_not_modelled_is_unpredictable() {
    for (field, value) in [
        ("taints", json!([{"key": "broken", "effect": "NoSchedule"}])),
        ("consumesCounters", json!([{"counterSet": "gpu"}])),
        ("allowMultipleAllocations", json!(true)),
        ("attributes", json!({})),
    ] {
        let mut device = gpu();
        device[field] = value;
        assert_eq!(
            fates(&mut with_gpus(2, &[&["a"]], vec![from_template("a", 0)], device), &["n0"]),
            ["a?"],
            "{field}"
        );
    }
}
