//! One operator acts in a cluster, whichever namespaces the others run in.

use std::time::Duration;

use anyhow::Result;
use refit_lab::objects::{rebooting, skyhook, with};
use refit_lab::{Client, Fate, Kubelet, Lab, Parts, Process, output};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Longer than a lease lasts, and the round in which that is noticed.
const PAST_EXPIRY: Duration = Duration::from_secs(20);

/// An operator with a log of its own. `more` are further arguments.
fn start(lab: &Lab, namespace: &str, more: &[&str]) -> Result<Process> {
    let mut command = lab.command(REFIT);
    command.env("KUBECONFIG", lab.dir().join("operator"));
    command.args(["operator", "--namespace", namespace, "--agent-image=agent:1", "--metrics-port=0", "--probe-port=0"]);
    let log = lab.dir().join(format!("{namespace}-{}.log", fastrand::u64(..)));
    Process::start(command.args(more), &log)
}

fn has_acted(operator: &Process) -> bool {
    operator.log().contains(r#""acting""#)
}

fn start_leader(lab: &Lab, namespace: &str, more: &[&str]) -> Result<Process> {
    let leader = start(lab, namespace, more)?;
    lab.until("the operator acts", || has_acted(&leader))?;
    Ok(leader)
}

fn until_it_names(lab: &Lab, standby: &Process, namespace: &str) -> Result<()> {
    let reason = format!("the operator in namespace {namespace} holds its lease");
    lab.until("the second operator says why it waits", || standby.log().contains(&reason))
}

/// A leader in `west`, and a standby in `east`, which would go first in a tie.
fn leader_and_standby(lab: &Lab) -> Result<(Process, Process)> {
    let leader = start_leader(lab, "west", &[])?;
    let standby = start(lab, "east", &[])?;
    until_it_names(lab, &standby, "west")?;
    Ok((leader, standby))
}

/// Runs a rollout over two nodes, and returns the namespace that served it.
fn roll_out_once(lab: &Lab, kubelet: &Kubelet) -> Result<Value> {
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": rebooting()}));
    lab.create(&rollout)?;
    let mut status = lab.until_complete(&rollout)?;
    assert_eq!(kubelet.journal().pods, 2 * 3, "each step runs once");
    Ok(status["operatorNamespace"].take())
}

fn writes(lab: &Lab) -> usize {
    lab.control_plane.as_ref().unwrap().operator_writes().len()
}

#[test]
fn a_second_operator_names_the_first_and_leaves_the_work_to_it() -> Result<()> {
    for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
        let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 2)?;
        let _leader = start_leader(&lab, "west", &[&format!("--leader-election={first}")])?;
        let standby = start(&lab, "east", &[&format!("--leader-election={second}")])?;
        until_it_names(&lab, &standby, "west")?;
        assert_eq!(roll_out_once(&lab, &kubelet)?, "west", "elections: {first}, then {second}");
    }
    Ok(())
}

#[test]
fn a_leader_without_an_election_keeps_its_place_for_longer_than_a_lease() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 0)?;
    let (_leader, standby) = leader_and_standby(&lab)?;
    std::thread::sleep(PAST_EXPIRY);
    assert!(!has_acted(&standby), "{}", standby.log());
    Ok(())
}

#[test]
fn an_earlier_release_is_waited_for_while_it_renews_its_lease_whatever_its_clock_says() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 0)?;
    let renewal = |second: u64| json!({"spec": {"renewTime": format!("2020-01-01T00:00:{second:02}.000000Z")}});
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": "refit-leader", "namespace": "skyhook"},
        "spec": {"holderIdentity": "earlier", "leaseDurationSeconds": 15},
    });
    lab.create(&with(lease.clone(), renewal(0)))?;
    let standby = start(&lab, "east", &[])?;
    until_it_names(&lab, &standby, "skyhook")?;
    for second in 1..=PAST_EXPIRY.as_secs() {
        lab.merge(&Client::path_of(&lease), &renewal(second))?;
        std::thread::sleep(Duration::from_secs(1));
    }
    assert!(!has_acted(&standby), "{}", standby.log());
    Ok(())
}

#[test]
fn of_operators_that_start_at_once_exactly_one_acts() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 2)?;
    let namespaces = ["east", "north", "south", "west"];
    let operators = namespaces.iter().map(|namespace| start(&lab, namespace, &[])).collect::<Result<Vec<_>>>()?;
    let leader = roll_out_once(&lab, &kubelet)?;
    for (operator, namespace) in operators.iter().zip(namespaces) {
        if leader != namespace {
            until_it_names(&lab, operator, leader.as_str().unwrap())?;
        }
    }
    assert_eq!(operators.iter().filter(|operator| has_acted(operator)).count(), 1);
    Ok(())
}

#[test]
fn the_second_takes_over_when_the_first_stops() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 2)?;
    let (leader, _standby) = leader_and_standby(&lab)?;
    leader.signal(Signal::TERM)?;
    lab.until("the first has exited", || leader.has_exited())?;
    let lease = lab.get("/apis/coordination.k8s.io/v1/namespaces/west/leases/refit-leader");
    assert_eq!(lease["spec"]["holderIdentity"], Value::Null, "nobody has to wait for the lease to expire");
    assert_eq!(roll_out_once(&lab, &kubelet)?, "east");
    Ok(())
}

#[test]
fn the_lease_of_a_killed_leader_is_waited_out_only_once() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 0)?;
    let (leader, standby) = leader_and_standby(&lab)?;
    drop(leader);
    lab.until("the second takes over", || has_acted(&standby))?;
    drop(standby);
    let restarted = start_leader(&lab, "east", &[])?;
    assert!(!restarted.log().contains("not acting"), "{}", restarted.log());
    Ok(())
}

#[test]
fn a_leader_that_was_frozen_exits_and_leaves_the_work_to_its_successor() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 2)?;
    let (leader, standby) = leader_and_standby(&lab)?;
    leader.signal(Signal::STOP)?;
    lab.until("the second takes over", || has_acted(&standby))?;
    leader.signal(Signal::CONT)?;
    assert_eq!(roll_out_once(&lab, &kubelet)?, "east");
    lab.until("the first has exited", || leader.has_exited())
}

#[test]
fn a_lone_operator_without_an_election_writes_nothing_while_idle() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 0)?;
    let _leader = start_leader(&lab, "west", &[])?;
    // The audit log is written a moment after the answer.
    std::thread::sleep(Duration::from_secs(1));
    let before = writes(&lab);
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(writes(&lab), before);
    Ok(())
}

#[test]
fn the_old_lease_of_an_operator_without_an_election_raises_no_warning() -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::ApiServer, 2)?;
    let _leader = start_leader(&lab, "west", &[])?;
    kubelet.set_fate(|_| Fate::Hang);
    let rollout = skyhook("r", json!({"packages": rebooting()}));
    lab.create(&rollout)?;
    lab.until_status(&rollout, |status| status["status"] == "in_progress")?;
    let path = "/apis/coordination.k8s.io/v1/namespaces/west/leases/refit-leader";
    lab.merge(path, &json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}))?;
    let status = expect(&lab, "status r", &[]);
    assert!(!status.contains("lease"), "{status}");
    Ok(())
}

#[test]
fn operators_without_an_election_do_not_wait_for_each_other_in_one_namespace() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 0)?;
    let first = start_leader(&lab, "west", &[])?;
    let _second = start_leader(&lab, "west", &[])?;
    // Two rounds, in which the first sees that the lease has a new holder.
    std::thread::sleep(Duration::from_secs(4));
    assert!(!first.has_exited(), "{}", first.log());
    Ok(())
}

#[test]
fn the_installed_roles_let_an_operator_see_another_and_take_over() -> Result<()> {
    let (lab, _kubelet) = Lab::simulated(Parts::ApiServer, 0)?;
    let manifests = output(lab.command(REFIT).args(["install", "-n", "east"]))?;
    let (code, text) =
        run(lab.kubectl()?.args(["apply", "--server-side", "--force-conflicts", "-f", "-"]), manifests.as_bytes());
    assert_eq!(code, 0, "{text}");
    let leader = start_leader(&lab, "west", &[])?;
    let standby = start(&lab, "east", &["--as=system:serviceaccount:east:refit"])?;
    until_it_names(&lab, &standby, "west")?;
    leader.signal(Signal::TERM)?;
    lab.until("the second takes over", || has_acted(&standby))
}
