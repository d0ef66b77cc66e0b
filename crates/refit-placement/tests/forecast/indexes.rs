//! A large cluster keeps counts and verdicts between questions. They must never differ from fresh ones.

use fastrand::Rng;

use super::*;

const NODES: usize = 110;

fn replica(rng: &mut Rng, name: &str) -> Value {
    let app = rng.usize(..4);
    let selector = |app: usize| json!({"matchLabels": {"app": app.to_string()}});
    let term = |key, app| json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, "labelSelector": selector(app)}]});
    let mut spec = asking("nvidia.com/gpu", 1 + app % 2);
    match app {
        0 => spec["affinity"] = json!({"podAntiAffinity": term("zone", 1)}),
        1 => spec["affinity"] = json!({"podAffinity": term("zone", 2)}),
        _ => {
            let policy = if app == 2 { "Honor" } else { "Ignore" };
            spec["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "rack", "labelSelector": selector(app), "nodeTaintsPolicy": policy}]);
        }
    }
    let mut pod = pod(name, &format!("n{}", rng.usize(..NODES)), spec);
    pod["metadata"]["labels"]["app"] = app.to_string().into();
    pod
}

fn rebuilt(cluster: &Cluster) -> Cluster {
    let mut fresh = Cluster::default();
    cluster.nodes().for_each(|node| fresh.set_node(&node.name, Some((**node).clone())));
    cluster.pods().for_each(|pod| _ = fresh.set_pod(&pod.key, Some((**pod).clone())));
    fresh
}

#[test]
fn a_cluster_with_a_past_answers_like_one_without() {
    let (mut fits, mut refusals) = (0, 0);
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let pods: Vec<_> = (0..600).map(|index| replica(&mut rng, &format!("p{index}"))).collect();
        let mut cluster = cluster(&[4 + 2 * seed as u32; NODES], pods);
        (0..NODES).for_each(|index| relabel(&mut cluster, &format!("n{index}"), "rack", &(index % 7).to_string()));
        for step in 0..60 {
            let (node, name) = (format!("n{}", rng.usize(..NODES)), format!("p{}", rng.usize(..600)));
            match rng.u8(..8) {
                0 => relabel(&mut cluster, &node, rng.choice(["rack", "zone"]).unwrap(), &rng.u8(..7).to_string()),
                1 | 2 => _ = fates(&mut cluster, &[&node]),
                3 => _ = cluster.set_pod(&format!("default/{name}"), None),
                _ => _ = cluster.set_pod(&format!("default/{name}"), Some(slim(replica(&mut rng, &name)))),
            }
            let mut asker = replica(&mut rng, "asker");
            if rng.bool() {
                asker["spec"]["containers"] = asking("nvidia.com/gpu", 7)["containers"].take();
            }
            let (asker, fresh) = (slim(asker), rebuilt(&cluster));
            let answer = cluster.fitting_nodes(&asker);
            assert_eq!(answer, fresh.fitting_nodes(&asker), "seed {seed}, step {step}");
            *(if answer.is_ok() { &mut fits } else { &mut refusals }) += 1;
        }
    }
    assert!(fits > 20 && refusals > 20, "{fits} {refusals}");
}
