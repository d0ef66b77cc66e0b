//! What a plan warns of.

use super::*;

#[test]
fn a_job_fails_when_its_controller_would_give_it_up() {
    let rule = |action: &str| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    let by_code = json!({"rules": [{"action": "Ignore", "onExitCodes": {"operator": "In", "values": [137, 143]}}]});
    let of_jobset = json!({"ownerReferences": [{"kind": "JobSet", "name": "set", "controller": true}]});
    let deletes = json!({"drainConfig": {"disableEviction": true}});
    let table = [
        (json!({"spec": {"backoffLimit": 0}}), json!({}), true, true),
        (json!({"spec": {"backoffLimit": 2}}), json!({}), false, false),
        (json!({"status": {"failed": 5}}), json!({}), true, true),
        (json!({"spec": {"backoffLimitPerIndex": 1}, "status": {"failed": 9}}), json!({}), false, false),
        (json!({"spec": {"backoffLimitPerIndex": 0}}), json!({}), true, true),
        (json!({"spec": {"backoffLimit": 0, "podFailurePolicy": rule("Ignore")}}), json!({}), false, false),
        (json!({"spec": {"backoffLimit": 0, "podFailurePolicy": rule("Ignore")}}), deletes, true, true),
        (json!({"spec": {"backoffLimit": 0, "podFailurePolicy": by_code}}), json!({}), false, false),
        (json!({"spec": {"podFailurePolicy": rule("FailJob")}}), json!({}), true, true),
        (json!({"metadata": of_jobset, "spec": {"backoffLimit": 0}}), json!({}), false, true),
    ];
    for (mut job, spec, fails, warns) in table {
        job["metadata"]["name"] = "train".into();
        let plan = Snapshot::new(4).job("train", &[0, 1]).with(Resource::Job, job.clone()).plan(2, spec);
        assert_eq!(
            json!(plan.jobs),
            json!([{"job": "default/train", "nodes": 2, "restarts": 1, "fails": fails}]),
            "{job}"
        );
        assert_eq!(reasons(&plan.warnings), ["JobFails"][..usize::from(warns)], "{job}");
    }
}

#[test]
fn a_job_that_is_waited_for_does_not_restart() {
    let pool = Snapshot::new(6).job("a", &[0, 2]).job("b", &[1, 3]);
    for spec in [
        json!({"podNonInterruptLabels": {"matchLabels": indexed()}}),
        json!({"drainConfig": {"rules": [{"action": "Wait"}]}}),
    ] {
        let plan = pool.plan(2, spec);
        assert_eq!(batches(&plan), [[4, 5], [0, 2], [1, 3]]);
        assert_eq!((plan.jobs.len(), restarts(&plan), plan.moves.len()), (2, 0, 0));
    }
}

#[test]
fn the_plan_says_what_is_cut_short_and_what_names_nothing() {
    let hosts = |names: Value| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]});
    let table = [
        (json!({"drainConfig": {"timeout": "20m"}, "updateConfig": {"failureDomain": "rack"}}), vec![]),
        (json!({"drainConfig": {"gracePeriod": "1m", "timeout": "5m"}}), vec!["GraceCutShort"]),
        (json!({"drainConfig": {"timeout": "5m"}}), vec!["DrainTimeout"]),
        (json!({"drainConfig": {"rules": [{"action": "Wait", "timeout": "1h"}]}}), vec!["WaitCutShort"]),
        (json!({"updateConfig": {"failureDomain": "rakc"}}), vec!["UnknownLabel"]),
        (json!({"updateConfig": {"keepTogether": "rakc"}}), vec!["UnknownLabel"]),
        (json!({"podNonInterruptLabels": {"matchLabels": {"app": "wbe"}}}), vec!["NothingProtected"]),
        (json!({"nodeSelectors": hosts(json!(["n00", "n0O"]))}), vec!["UnknownHostname"]),
        (json!({"gates": {"nodeConditions": [{"type": "GPUHelthy", "status": "True"}]}}), vec!["UnknownCondition"]),
    ];
    let pool = Snapshot::new(4).workload(
        "ReplicaSet",
        "web",
        &[0, 1],
        json!({"spec": {"terminationGracePeriodSeconds": 600}}),
    );
    for (spec, warnings) in table {
        assert_eq!(reasons(&pool.plan(1, spec.clone()).warnings), warnings, "{spec}");
    }
    let mut tainted = Snapshot::new(2);
    tainted.0.iter_mut().for_each(|(_, node)| node["spec"]["taints"] = json!([{"key": "gpu", "effect": "NoSchedule"}]));
    assert_eq!(reasons(&tainted.plan(1, json!({})).warnings), ["AllSkipped"]);
}

#[test]
fn the_largest_limit_is_clear_and_the_next_is_not() {
    let gpus = json!({"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 8}}}]}});
    let pool = Snapshot::new(12).workload("ReplicaSet", "serve", &Vec::from_iter(0..9), gpus);
    for budget in [1, 3, 4, 12] {
        let plan = pool.plan(budget, json!({}));
        assert_eq!((plan.largest_limit, plan.blockers.is_empty()), (Some(3), budget <= 3), "{budget}");
    }
    assert_eq!(Snapshot::new(2).job("train", &[0, 1]).plan(2, json!({})).largest_limit, None);
}

#[test]
fn a_pod_that_its_budget_holds_is_one_blocker_however_often_it_moves() {
    let budget = json!({"metadata": {"name": "web"}, "spec": {"selector": {}, "minAvailable": 1}});
    let pool = Snapshot::new(3).workload("ReplicaSet", "web", &[0], json!({})).with(Resource::Budget, budget);
    let plan = pool.plan(1, json!({}));
    assert!(plan.moves.len() > 1);
    assert_eq!((plan.blockers.len(), reasons(&plan.blockers)), (1, vec!["DisruptionBudget"]));
}

#[test]
fn each_move_of_a_pod_that_tolerates_the_cordon_begins_where_the_last_has_ended() {
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    let pool = Snapshot::new(3).workload("ReplicaSet", "web", &[0, 1, 2, 2], tolerant);
    let plan = pool.plan(2, json!({"drainConfig": {"rules": [{"action": "Evict"}]}}));
    assert!(reasons(&plan.warnings).contains(&"ToleratesCordon") && !plan.moves.is_empty());
    for (pod, node) in [0, 1, 2, 2].into_iter().enumerate() {
        let moves = plan.moves.iter().filter(|moved| moved.pod == format!("default/web-{pod}"));
        moves.fold(name(node), |at, moved| {
            assert_eq!(moved.from, at, "{:?}", plan.moves);
            moved.to.clone()
        });
    }
}

#[test]
fn moves_and_holds_belong_to_their_own_batch_where_rollouts_run_side_by_side() {
    let spec = |rack: &str| json!({"nodeSelectors": {"matchLabels": {"rack": rack}}, "packages": rebooting()});
    let mut with_wait = spec("r0");
    with_wait["drainConfig"]["rules"] = json!([{"action": "Wait", "timeout": "1m"}]);
    let mut planner = Snapshot::new(3).workload("ReplicaSet", "web", &[0, 1], json!({})).planner(with_wait);
    planner.add(ROLLOUT.deserialize(json!({"metadata": {"name": "s"}, "spec": spec("r1")})).unwrap());
    let plan = planner.run().unwrap();
    assert_eq!(batches(&plan), [[0], [1]]);
    let moves = std::collections::BTreeMap::from_iter(plan.moves.iter().map(|moved| (&*moved.from, moved.batch)));
    assert_eq!(moves, [("n00", 1), ("n01", 2)].into());
    assert_eq!(plan.batches.iter().map(|batch| batch.holds.len()).collect::<Vec<_>>(), [1, 0]);
    assert!(plan.batches.iter().all(|batch| batch.spare.contains_key("nvidia.com/gpu")));
}

#[test]
fn nodes_that_never_start_are_each_one_blocker_and_their_batch_says_so() {
    let mut snapshot = Snapshot::new(3);
    let labels = json!({"node-role.kubernetes.io/control-plane": "", "skyhook.nvidia.com/ignore": "true"});
    snapshot.0[0].1["metadata"]["labels"] = labels;
    let plan = snapshot.plan(1, json!({"updateConfig": {"controlPlaneFirst": true}}));
    let blocked: Vec<_> = plan.blockers.iter().map(|blocker| blocker.node.as_deref().unwrap()).collect();
    assert_eq!(blocked, ["n01", "n02"]);
    assert_eq!(plan.batches[0].holds[0].reason, "Blocked");
}
