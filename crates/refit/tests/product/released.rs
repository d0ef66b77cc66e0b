//! The current build takes up the clusters that a release left. Each fixture's `description` says what it holds.
//!
//! Nothing here reads the record or the ledger, so these tests outlast any change to their format.

use std::path::Path;

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use refit_lab::fixture::Takeover;
use refit_lab::objects::node_name;
use refit_lab::{Client, Fate};
use serde_json::Value;

use crate::support::*;

const INSTALL: [&str; 4] =
    ["kernel 1.0.0 apply", "kernel 1.0.0 config", "kernel 1.0.0 reboot", "kernel 1.0.0 post-interrupt"];

fn load(name: &str, age: SignedDuration) -> Result<Takeover> {
    Takeover::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-1/{name}.yaml")), age)
}

/// The operator starts `age` after the recording, while the hosts stand still.
fn take_up_after(name: &str, age: SignedDuration) -> Result<Takeover> {
    let mut takeover = load(name, age)?;
    takeover.start_operator(Path::new(REFIT))?;
    Ok(takeover)
}

fn take_up(name: &str) -> Result<Takeover> {
    take_up_after(name, SignedDuration::ZERO)
}

fn status(takeover: &Takeover) -> Value {
    takeover.lab.get(&Client::path_of(&takeover.rollout))["status"].take()
}

fn check_at_work(takeover: &Takeover, nodes: &[usize]) -> Result<()> {
    let at_work = Vec::from_iter(takeover.nodes_at_work());
    let expected: Vec<_> = nodes.iter().copied().map(node_name).collect();
    ensure!(at_work == expected, "{at_work:?} are at work, not {expected:?}");
    Ok(())
}

/// The rollout completes within its limit. Every node has run `steps` once, under one number of its own.
fn check_finishes(takeover: &Takeover, limit: usize, steps: &[&str]) -> Result<()> {
    takeover.resume_hosts();
    let hosts = takeover.finish(limit)?;
    hosts.check_steps(steps)?;
    hosts.check_numbers()
}

/// For the fixtures in which node-01 has the only place: it keeps it, and the install finishes.
fn check_turn_goes_on(name: &str) -> Result<()> {
    let takeover = take_up(name)?;
    check_at_work(&takeover, &[1])?;
    check_finishes(&takeover, 1, &INSTALL)
}

#[test]
fn queued_nodes_wait_for_the_batch_to_end() -> Result<()> {
    let takeover = take_up("queued")?;
    check_at_work(&takeover, &[1])?;
    check_finishes(&takeover, 2, &INSTALL)
}

#[test]
fn an_admitted_node_takes_its_turn() -> Result<()> {
    let takeover = take_up("admitted")?;
    takeover.lab.until("a node starts", || !takeover.nodes_at_work().is_empty())?;
    check_at_work(&takeover, &[1])?;
    check_finishes(&takeover, 1, &INSTALL)
}

#[test]
fn a_drain_goes_on_waiting_for_its_disruption_budget() -> Result<()> {
    let takeover = take_up("draining")?;
    takeover.resume_hosts();
    takeover.give_time_to_act();
    check_at_work(&takeover, &[1])?;
    assert!(takeover.kubelet.journal().ran.is_empty(), "a step ran before the drain had ended");

    takeover.lab.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/database")?;
    check_finishes(&takeover, 1, &INSTALL)?;
    assert_eq!(takeover.kubelet.journal().stopped_pods, 1);
    Ok(())
}

#[test]
fn a_drain_times_out_by_the_time_that_it_began() -> Result<()> {
    let takeover = take_up_after("draining", SignedDuration::from_mins(61))?;
    assert_eq!(until_waiting(&takeover.lab, &takeover.rollout, "DrainTimeout")?["nodes"][0], "node-01");
    Ok(())
}

#[test]
fn a_running_apply_is_left_to_finish() -> Result<()> {
    check_turn_goes_on("applying")
}

#[test]
fn a_policys_batches_go_on_growing() -> Result<()> {
    let takeover = take_up("applying-nodewright")?;
    check_at_work(&takeover, &[1])?;
    takeover.kubelet.set_fate(|work| if work.node == "node-01" { Fate::Succeed } else { Fate::Hang });
    takeover.lab.until("the third batch starts", || takeover.nodes_at_work().contains("node-03"))?;
    takeover.give_time_to_act();
    check_at_work(&takeover, &[3, 4, 5])?;
    check_finishes(&takeover, 4, &INSTALL)
}

#[test]
fn an_ordered_reboot_happens_once() -> Result<()> {
    check_turn_goes_on("interrupt-ordered")
}

#[test]
fn a_reboot_that_happened_while_no_operator_ran_counts() -> Result<()> {
    let mut takeover = load("interrupt-ordered", SignedDuration::ZERO)?;
    takeover.resume_hosts();
    takeover.lab.until("the node has rebooted", || !takeover.kubelet.journal().done.is_empty())?;
    takeover.start_operator(Path::new(REFIT))?;
    check_finishes(&takeover, 1, &INSTALL)
}

#[test]
fn a_rebooting_node_is_waited_for() -> Result<()> {
    check_turn_goes_on("rebooting")
}

#[test]
fn a_rebooting_node_of_a_nodewright_is_waited_for() -> Result<()> {
    check_turn_goes_on("rebooting-nodewright")
}

#[test]
fn a_running_post_interrupt_is_left_to_finish() -> Result<()> {
    check_turn_goes_on("post-interrupt")
}

#[test]
fn a_failed_node_keeps_its_place_until_its_step_passes() -> Result<()> {
    let takeover = take_up("failed")?;
    assert_eq!(status(&takeover)["nodeStatus"]["node-01"], "erroring");
    check_at_work(&takeover, &[1])?;
    check_finishes(&takeover, 1, &INSTALL)
}

#[test]
fn attempts_that_were_used_up_stay_used_up() -> Result<()> {
    let takeover = take_up_after("failed-nodewright", SignedDuration::from_hours(23))?;
    takeover.resume_hosts();
    takeover.give_time_to_act();
    assert!(takeover.kubelet.journal().ran.is_empty(), "a step ran before the rest had ended");
    assert_eq!(status(&takeover)["nodeStatus"]["node-01"], "erroring");
    check_at_work(&takeover, &[1])
}

#[test]
fn a_failed_step_is_tried_again_when_its_rest_ends() -> Result<()> {
    check_finishes(&take_up_after("failed-nodewright", SignedDuration::from_hours(25))?, 1, &INSTALL)
}

#[test]
fn a_soak_is_not_cut_short() -> Result<()> {
    let takeover = take_up_after("soaking", SignedDuration::from_mins(50))?;
    check_at_work(&takeover, &[])?;
    until_waiting(&takeover.lab, &takeover.rollout, "Soak").map(drop)
}

#[test]
fn a_soak_does_not_start_again() -> Result<()> {
    check_finishes(&take_up_after("soaking", SignedDuration::from_mins(61))?, 1, &INSTALL)
}

#[test]
fn a_batch_goes_on_waiting_for_its_one_approval() -> Result<()> {
    let takeover = take_up("awaiting-approval")?;
    check_at_work(&takeover, &[])?;
    expect(&takeover.lab, "approve tune", &["approved past batch 1"]);
    check_finishes(&takeover, 1, &INSTALL)
}

#[test]
fn an_unused_approval_counts_for_its_batch_and_no_other() -> Result<()> {
    let takeover = take_up("approved")?;
    takeover.resume_hosts();
    takeover.lab.until_status(&takeover.rollout, |status| status["awaitingApproval"] == 2)?;
    assert!(takeover.hosts().0["node-02"].steps.is_empty(), "batch 3 started without approval");
    expect(&takeover.lab, "approve tune", &["approved past batch 2"]);
    check_finishes(&takeover, 1, &INSTALL)
}

#[test]
fn a_used_approval_is_not_asked_for_again() -> Result<()> {
    check_turn_goes_on("approval-used")
}

fn check_rolls_back_from_history(name: &str) -> Result<()> {
    let mut takeover = take_up(name)?;
    check_at_work(&takeover, &[])?;
    assert_eq!(status(&takeover)["status"], "complete");
    takeover.begin_change();
    expect(&takeover.lab, "rollback tune -y", &["kernel: 2.0.0 -> 1.0.0"]);
    check_finishes(&takeover, 1, &INSTALL)
}

#[test]
fn a_complete_skyhook_rolls_back_from_its_stored_history() -> Result<()> {
    check_rolls_back_from_history("complete")
}

#[test]
fn a_complete_nodewright_rolls_back_from_its_stored_history() -> Result<()> {
    check_rolls_back_from_history("complete-nodewright")
}

#[test]
fn a_rollback_finishes_past_the_gates_on_the_nodes_that_need_it() -> Result<()> {
    let takeover = take_up("rolling-back")?;
    check_at_work(&takeover, &[0])?;
    takeover.resume_hosts();
    let mut hosts = takeover.finish(1)?;
    let never_upgraded = hosts.0.remove("node-02").unwrap();
    assert_eq!(never_upgraded.steps, []);
    hosts.check_steps(&INSTALL)?;
    hosts.check_numbers()
}

#[test]
fn a_config_change_reaches_each_node_once() -> Result<()> {
    let takeover = take_up("config-change")?;
    check_at_work(&takeover, &[1])?;
    check_finishes(&takeover, 1, &INSTALL[1..])
}
