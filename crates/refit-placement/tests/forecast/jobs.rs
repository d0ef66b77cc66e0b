//! What makes a job, and where it restarts.

use super::*;

#[test]
fn the_first_key_that_a_pod_has_names_its_job() {
    let labels = |labels: Value| json!({"metadata": {"labels": labels}});
    let annotations = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    let of_job = |labels: Value| json!({"metadata": {"labels": labels, "ownerReferences": [{"kind": "Job", "name": "a", "controller": true}]}});
    let (jobset, index) = ("jobset.sigs.k8s.io/jobset-name", "batch.kubernetes.io/job-completion-index");
    let members = [
        json!({"metadata": {"labels": {jobset: "b"}}, "spec": {"schedulingGroup": {"podGroupName": "a"}}}),
        labels(json!({jobset: "a", "kueue.x-k8s.io/pod-group-name": "b"})),
        labels(json!({"leaderworkerset.sigs.k8s.io/group-key": "a"})),
        labels(json!({"kueue.x-k8s.io/pod-group-name": "a"})),
        annotations(json!({"kueue.x-k8s.io/pod-group-name": "a"})),
        annotations(json!({"scheduling.k8s.io/group-name": "a"})),
        annotations(json!({"pod-group-name": "a"})),
        labels(json!({"training.kubeflow.org/job-name": "a"})),
        labels(json!({"ray.io/cluster": "a"})),
        of_job(json!({index: "0"})),
    ];
    for pod in members {
        assert_eq!(slim(pod.clone()).job().map(|job| &**job), Some("default/a"), "{pod}");
    }
    let daemon = json!({"metadata": {"labels": {jobset: "a"}, "ownerReferences": [{"kind": "DaemonSet"}]}});
    for pod in [of_job(json!({})), labels(json!({index: "0"})), labels(json!({jobset: ""})), daemon] {
        assert_eq!(slim(pod.clone()).job(), None, "{pod}");
    }
}

fn worker(name: &str, node: &str) -> Value {
    let mut pod = trainer(name, node);
    pod["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"] = "train".into();
    pod
}

#[test]
fn a_job_gets_room_for_all_its_pods_or_for_none() {
    let workers = || [worker("a", "n0"), worker("b", "n1"), worker("c", "n2")];
    assert_eq!(fates(&mut cluster(&[1; 5], workers()), &["n0", "n1"]), ["a>n3", "b>n4"]);
    let mut tight = cluster(&[1; 5], workers().into_iter().chain([trainer("other", "n4")]));
    assert_eq!(fates(&mut tight, &["n0", "n1", "n4"]), ["a stranded", "b stranded", "other>n3"]);
}

/// Two workers in the rack of n0 and n1. The rack of n2 is too small for them, and that of n3 and n4 is not.
fn racked(change: impl Fn(&mut Value)) -> Cluster {
    let mut workers = [worker("a", "n0"), worker("b", "n1")];
    workers.iter_mut().for_each(change);
    let mut cluster = cluster(&[1; 5], workers);
    for (node, rack) in [("n0", "x"), ("n1", "x"), ("n2", "y"), ("n3", "z"), ("n4", "z")] {
        relabel(&mut cluster, node, "rack", rack);
        relabel(&mut cluster, node, "kubernetes.io/hostname", node);
    }
    cluster
}

#[test]
fn a_job_that_needs_one_rack_moves_to_another_as_a_whole() {
    let mut by_affinity = racked(|pod| {
        let term = json!({"topologyKey": "rack", "labelSelector": {"matchLabels": {"app": "web"}}});
        pod["spec"]["affinity"] = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    });
    assert_eq!(fates(&mut by_affinity, &["n0"]), ["a>n4", "b>n3"]);

    let mut by_kueue = racked(|pod| {
        pod["metadata"]["annotations"] = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
        pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": pod["spec"]["nodeName"], "rack": "x"});
    });
    assert_eq!(fates(&mut by_kueue, &["n0"]), ["a>n4", "b>n3"]);
    assert_eq!(fates(&mut by_kueue, &["n0", "n3"]), ["a stranded"]);
}

#[test]
fn a_hostname_that_the_user_has_written_still_binds() {
    let mut pinned =
        racked(|pod| pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": pod["spec"]["nodeName"]}));
    assert_eq!(fates(&mut pinned, &["n0"]), ["a stranded"]);
}
