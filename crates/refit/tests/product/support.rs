//! What the tests share.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use refit_lab::objects::node_name;
use refit_lab::{Client, Kubelet, Lab, Parts, Process, repository};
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
