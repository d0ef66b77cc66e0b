//! Refit takes up the clusters that upstream's real operator left. Each fixture's `description` says what it holds.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use refit_lab::fixture::{Hosts, Takeover};

use crate::support::REFIT;

const INSTALL: [&str; 4] =
    ["kernel 1.0.0 apply", "kernel 1.0.0 config", "kernel 1.0.0 reboot", "kernel 1.0.0 post-interrupt"];
const UPGRADE: [&str; 4] =
    ["kernel 2.0.0 upgrade", "kernel 2.0.0 config", "kernel 2.0.0 reboot", "kernel 2.0.0 post-interrupt"];
const TOOLS: [&str; 2] = ["tools 1.0.0 apply", "tools 1.0.0 config"];
/// The size of the batch that follows a canary.
const CANARY_BUDGET: usize = 5;

fn load(name: &str) -> Result<Takeover> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/upstream-71ca22b8");
    Takeover::load(&folder.join(format!("{name}.yaml")), SignedDuration::ZERO)
}

/// The operator starts while the hosts stand still.
fn take_up(name: &str) -> Result<Takeover> {
    let mut takeover = load(name)?;
    takeover.start_operator(Path::new(REFIT))?;
    Ok(takeover)
}

/// The pod that upstream left finishes before Refit starts.
fn take_up_late(name: &str) -> Result<Takeover> {
    let mut takeover = load(name)?;
    takeover.resume_hosts();
    let pods = || takeover.lab.list("/api/v1/pods?fieldSelector=status.phase%3DRunning");
    takeover.lab.until("upstream's pod has finished", || !pods().is_empty())?;
    takeover.start_operator(Path::new(REFIT))?;
    Ok(takeover)
}

/// The unfinished nodes of the batch that upstream had under way.
fn inherited_batch(takeover: &Takeover) -> BTreeSet<String> {
    let members = takeover.rollout["status"]["nodePriority"].as_object();
    members.into_iter().flat_map(|members| members.keys().cloned()).collect()
}

/// `limit` is the most nodes that may be cordoned at once.
fn finish(takeover: &Takeover, limit: usize) -> Result<Hosts> {
    takeover.resume_hosts();
    takeover.finish(limit)
}

/// No other node starts while the inherited batch stands still, nor runs a step before the batch has run its last.
fn finish_batch_first(takeover: &Takeover, limit: usize) -> Result<Hosts> {
    let batch = inherited_batch(takeover);
    let at_work = takeover.nodes_at_work();
    ensure!(at_work.is_subset(&batch), "{at_work:?} are at work, but upstream's batch is {batch:?}");

    // Steps that take time leave room for a node to start too early.
    takeover.kubelet.set_pace(Duration::from_millis(50));
    let hosts = finish(takeover, limit)?;
    let order: Vec<_> = takeover.kubelet.journal().ran.into_iter().map(|work| work.node).collect();
    let mut after_the_batch = order.iter().skip_while(|node| batch.contains(*node));
    ensure!(after_the_batch.all(|node| !batch.contains(node)), "a node overtook {batch:?}: steps ran on {order:?}");
    Ok(hosts)
}

/// The inherited batch finishes first, and every node runs `steps` once, under one number of its own.
fn check_goes_on(takeover: &Takeover, limit: usize, steps: &[&str]) -> Result<()> {
    let hosts = finish_batch_first(takeover, limit)?;
    hosts.check_steps(steps)?;
    hosts.check_numbers()
}

/// Every node runs `steps` once, under one number of its own.
fn check_finishes(takeover: &Takeover, limit: usize, steps: &[&str]) -> Result<()> {
    let hosts = finish(takeover, limit)?;
    hosts.check_steps(steps)?;
    hosts.check_numbers()
}

#[test]
fn a_finished_rollout_runs_nothing() -> Result<()> {
    let takeover = take_up("finished")?;
    finish(&takeover, 0)?.check_steps(&INSTALL)?;
    assert_eq!(takeover.kubelet.journal().pods, 0);
    Ok(())
}

#[test]
fn a_node_in_apply_goes_on() -> Result<()> {
    check_goes_on(&take_up("apply")?, 1, &INSTALL)
}

#[test]
fn an_apply_that_finished_while_no_operator_ran_counts() -> Result<()> {
    check_finishes(&take_up_late("apply")?, 1, &INSTALL)
}

#[test]
fn a_node_in_config_goes_on() -> Result<()> {
    check_goes_on(&take_up("config")?, 1, &INSTALL)
}

#[test]
fn an_ordered_reboot_happens_once() -> Result<()> {
    check_goes_on(&take_up("interrupt")?, 1, &INSTALL)
}

#[test]
fn a_reboot_that_happened_while_no_operator_ran_counts() -> Result<()> {
    check_finishes(&take_up_late("interrupt")?, 1, &INSTALL)
}

#[test]
fn a_rebooting_node_is_waited_for() -> Result<()> {
    check_goes_on(&take_up("rebooting")?, 1, &INSTALL)
}

#[test]
fn a_node_in_post_interrupt_goes_on() -> Result<()> {
    check_goes_on(&take_up("post-interrupt")?, 1, &INSTALL)
}

#[test]
fn an_erroring_node_keeps_its_place_until_its_step_passes() -> Result<()> {
    check_goes_on(&take_up("erroring")?, 1, &INSTALL)
}

#[test]
fn an_upgrade_goes_on() -> Result<()> {
    check_goes_on(&take_up("upgrade")?, 1, &UPGRADE)
}

#[test]
fn nodes_that_upstream_started_beyond_the_budget_all_finish() -> Result<()> {
    check_goes_on(&take_up("upgrade-over-budget")?, 3, &UPGRADE)
}

#[test]
fn a_config_change_goes_on() -> Result<()> {
    check_goes_on(&take_up("config-change")?, 1, &INSTALL[1..])
}

#[test]
fn an_uninstall_goes_on() -> Result<()> {
    check_goes_on(&take_up("uninstall")?, 1, &["kernel 1.0.0 uninstall", "kernel 1.0.0 reboot"])
}

#[test]
fn a_batch_in_several_stages_goes_on() -> Result<()> {
    check_goes_on(&take_up("mid-batch")?, 3, &INSTALL)
}

/// Here `nodeOrderOffset` and `nodePriority` give the number of the node that has finished. Only the pod has it right.
#[test]
fn a_node_that_was_overtaken_in_its_batch_keeps_its_number() -> Result<()> {
    check_goes_on(&take_up("mid-batch-overtaken")?, 2, &INSTALL)
}

#[test]
fn the_budget_counts_inherited_nodes_that_are_not_cordoned() -> Result<()> {
    check_goes_on(&take_up("full-batch-no-interrupt")?, 0, &TOOLS)
}

#[test]
fn a_canary_in_post_interrupt_finishes_before_any_other_node_starts() -> Result<()> {
    finish_batch_first(&take_up("canary-post-interrupt")?, CANARY_BUDGET)?.check_steps(&INSTALL)
}

#[test]
fn a_canary_in_post_interrupt_keeps_its_number_to_itself() -> Result<()> {
    check_finishes(&take_up("canary-post-interrupt")?, CANARY_BUDGET, &INSTALL)
}

#[test]
fn a_canary_with_no_interrupt_finishes_before_any_other_node_starts() -> Result<()> {
    let steps = [&TOOLS[..], &INSTALL[..]].concat();
    finish_batch_first(&take_up("canary-no-interrupt")?, CANARY_BUDGET)?.check_steps(&steps)
}

#[test]
fn a_canary_with_no_interrupt_keeps_its_number_to_itself() -> Result<()> {
    check_finishes(&take_up("canary-no-interrupt")?, CANARY_BUDGET, &[&TOOLS[..], &INSTALL[..]].concat())
}

#[test]
fn a_canary_between_two_stages_goes_on() -> Result<()> {
    check_goes_on(&take_up("canary-between-stages")?, CANARY_BUDGET, &INSTALL)
}
