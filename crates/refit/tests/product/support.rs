//! What the tests share.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use refit_lab::objects::{node_name, with};
use refit_lab::{Client, Kubelet, Lab, Parts, Process, free_port, on_path, repository};
use serde_json::{Value, json};

pub const REFIT: &str = env!("CARGO_BIN_EXE_refit");

/// Unlike `eprintln!`, this is shown for a test that passes.
pub fn note(text: &str) {
    _ = writeln!(std::io::stderr(), "{text}");
}

pub fn skip(why: &str) -> Result<()> {
    ensure!(std::env::var_os("REFIT_NO_SKIPS").is_none(), "cannot run: {why}");
    note(&format!("skipped: {why}"));
    Ok(())
}

/// Upstream's manifests with whether each is valid. They are not part of this repository.
pub fn upstream_manifests() -> Vec<(PathBuf, bool)> {
    let dir = repository().join("../shared/skyhook/data/manifests");
    let index = std::fs::read_to_string(dir.join("INDEX.tsv"))
        .inspect_err(|_| note("skipped: upstream's manifests are absent"));
    let rows = index.iter().flat_map(|index| index.lines().skip(1)).map(|row| row.split('\t').collect::<Vec<_>>());
    rows.map(|row| (dir.join(row[0]), row[1] == "valid")).collect()
}

/// The exit code, with standard output and then standard error.
pub fn run(command: &mut Command, input: &[u8]) -> (i32, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap_or(-1), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

pub fn refit(lab: &Lab, words: &str) -> (i32, String) {
    run(lab.command(REFIT).args(words.split(' ')), b"")
}

/// Runs a command that must succeed and print each of `expected`.
#[track_caller]
pub fn expect(lab: &Lab, words: &str, expected: &[&str]) -> String {
    let (code, text) = refit(lab, words);
    assert!(code == 0 && expected.iter().all(|part| text.contains(part)), "refit {words}: exit {code}\n{text}");
    text
}

pub fn operator(lab: &Lab, variables: &[(&str, &str)]) -> Result<Process> {
    lab.operator(Path::new(REFIT), &["operator"], variables)
}

pub fn cluster(parts: Parts, nodes: usize) -> Result<(Process, Kubelet, Lab)> {
    let (lab, kubelet) = Lab::simulated(parts, nodes)?;
    Ok((operator(&lab, &[])?, kubelet, lab))
}

/// Gives those rights to the user `user`. The API server takes a moment to honour them.
pub fn grant(lab: &Lab, verbs: &str, resources: &str) -> Result<()> {
    refit_lab::output(lab.kubectl()?.args([
        "create",
        "clusterrole",
        "user",
        "--verb",
        verbs,
        "--resource",
        resources,
    ]))?;
    refit_lab::output(lab.kubectl()?.args([
        "create",
        "clusterrolebinding",
        "user",
        "--clusterrole=user",
        "--user=user",
    ]))?;
    Ok(())
}

pub fn node_path(index: usize) -> String {
    format!("/api/v1/nodes/{}", node_name(index))
}

pub fn is_cordoned(lab: &Lab, index: usize) -> bool {
    lab.get(&node_path(index))["spec"]["unschedulable"] == true
}

pub fn edit(lab: &Lab, rollout: &Value, spec: Value) -> Result<()> {
    lab.merge(&Client::path_of(rollout), &json!({"spec": spec})).map(drop)
}

pub fn remove(lab: &Lab, rollout: &Value) -> Result<()> {
    lab.delete(&Client::path_of(rollout))?;
    lab.until("the rollout is gone", || lab.get(&Client::path_of(rollout)).is_null())
}

/// Waits for a wait of that reason, and returns it.
pub fn until_waiting(lab: &Lab, rollout: &Value, reason: &str) -> Result<Value> {
    let find = |status: &Value| status["waits"].as_array()?.iter().find(|wait| wait["reason"] == reason).cloned();
    Ok(find(&lab.until_status(rollout, |status| find(status).is_some())?).unwrap_or_default())
}

/// Every node has rebooted once, drained, under a number of its own, and no more than `budget` were out.
#[track_caller]
pub fn assert_clean_reboots(kubelet: &Kubelet, nodes: usize, budget: usize) {
    let journal = kubelet.journal();
    assert_eq!(Vec::from_iter(journal.reboots.values().copied()), vec![1; nodes]);
    assert!(
        journal.undrained.is_empty() && journal.most_cordoned() <= budget,
        "{:?} {:?}",
        journal.undrained,
        journal.cordoned
    );
    let numbers: std::collections::BTreeSet<_> =
        journal.done.iter().map(|work| (work.order as usize, &work.node)).collect();
    assert_eq!(Vec::from_iter(numbers.iter().map(|(order, _)| *order)), Vec::from_iter(0..nodes));
}

pub fn http_get(port: u16, path: &str) -> String {
    let ask = || {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", port))?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        std::io::read_to_string(stream)
    };
    ask().unwrap_or_default()
}

/// A registry on loopback with these further settings, and its port; `None` if the machine has no such program.
pub fn registry(dir: &Path, settings: Value) -> Result<Option<(Process, u16)>> {
    let Some(program) = on_path("docker-registry") else { return Ok(None) };
    let port = free_port();
    let config = json!({
        "version": "0.1", "http": {"addr": format!("127.0.0.1:{port}")},
        "storage": {"filesystem": {"rootdirectory": dir.join("blobs")}},
    });
    std::fs::write(dir.join("registry.yml"), with(config, settings).to_string())?;
    let registry = Process::start(Command::new(program).arg("serve").arg(dir.join("registry.yml")), &dir.join("log"))?;
    while http_get(port, "/v2/").is_empty() {
        ensure!(!registry.has_exited(), "{}", registry.log());
    }
    Ok(Some((registry, port)))
}

/// A cluster of these nodes, with no operator yet. They are created in turn, so that they queue in this order.
pub fn cluster_of(nodes: impl IntoIterator<Item = Value>) -> Result<(Lab, Kubelet)> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 0)?;
    for node in nodes {
        lab.create(&node)?;
    }
    Ok((lab, kubelet))
}

pub fn labelled_node(index: usize, key: &str, value: &str) -> Value {
    with(refit_lab::objects::node(index), json!({"metadata": {"labels": {key: value}}}))
}

/// The DeploymentPolicy `p`, with one compartment.
pub fn policy_of(budget: usize, strategy: Value) -> Value {
    json!({
        "apiVersion": "skyhook.nvidia.com/v1alpha1", "kind": "DeploymentPolicy", "metadata": {"name": "p"},
        "spec": {"default": {"budget": {"count": budget}, "strategy": strategy}},
    })
}

pub fn set_condition(lab: &Lab, index: usize, kind: &str, status: &str) -> Result<()> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let patch = json!({"status": {"conditions": [{"type": kind, "status": status, "lastTransitionTime": now}]}});
    let path = node_path(index) + "/status";
    lab.send(http::Method::PATCH, &path, Some(("strategic-merge-patch+json", &patch))).map(drop)
}

/// Deletes the Node, and then its pods, as the pod garbage collector would.
pub fn delete_node(lab: &Lab, index: usize) -> Result<()> {
    lab.delete(&node_path(index))?;
    for pod in lab.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", node_name(index))) {
        let [namespace, name] = ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap());
        // The operator may have deleted it first.
        _ = lab.delete(&format!("/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0"));
    }
    Ok(())
}

/// The node of each time that a step of this mode has succeeded, in order of name.
pub fn nodes_that_ran(kubelet: &Kubelet, mode: &str) -> Vec<String> {
    let steps = kubelet.journal().done.into_iter().filter(|work| work.modes.iter().any(|ran| ran == mode));
    let mut nodes: Vec<_> = steps.map(|work| work.node).collect();
    nodes.sort();
    nodes
}

/// Has the steps that `is_meant` picks hang, until the next `set_fate`. Returns a test of whether one does.
pub fn hang_steps(kubelet: &Kubelet, is_meant: fn(&refit_lab::Work) -> bool) -> impl Fn() -> bool + use<> {
    let hung = Arc::new(std::sync::OnceLock::new());
    let seen = hung.clone();
    kubelet.set_fate(move |work| {
        if !is_meant(work) {
            return refit_lab::Fate::Succeed;
        }
        _ = hung.set(());
        refit_lab::Fate::Hang
    });
    move || seen.get().is_some()
}

pub fn waits_for(status: &Value, reason: &str) -> bool {
    status["waits"].as_array().into_iter().flatten().any(|wait| wait["reason"] == reason)
}

/// Waits until no node is at work and that reason holds the rest, so that nothing more will happen.
pub fn until_held(lab: &Lab, rollout: &Value, reason: &str) -> Result<Value> {
    lab.until_status(rollout, |status| waits_for(status, reason) && status["nodesInProgress"] == 0)
}

/// Registers a node that the rollout selects, and returns the first status that has it. A watch keeps its order, so
/// that status follows from every earlier change to a node.
pub fn status_once_seen(lab: &Lab, rollout: &Value, node: &Value) -> Result<Value> {
    lab.create(node)?;
    let name = node["metadata"]["name"].as_str().unwrap();
    lab.until_status(rollout, |status| status["nodeStatus"][name].is_string())
}

/// Keeps each request, and answers it as a Prometheus with no result would.
pub fn receive(listener: TcpListener) -> Arc<Mutex<Vec<String>>> {
    answer_with(listener, json!({"status": "success", "data": {"result": []}}))
}

pub fn answer_with(listener: TcpListener, answer: Value) -> Arc<Mutex<Vec<String>>> {
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let kept = requests.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
            kept.lock().unwrap().push(format!(
                "{}\n{}",
                head.join("\n"),
                std::io::read_to_string(reader.take(length)).unwrap()
            ));
            _ = write!(&stream, "HTTP/1.0 200 OK\r\n\r\n{answer}");
        }
    });
    requests
}
