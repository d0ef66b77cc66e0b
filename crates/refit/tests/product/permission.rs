//! Permission is for one run: batch sizes, approvals and a rollback's waiver end with it.

use anyhow::Result;
use refit_lab::objects::{self, package, skyhook};
use refit_lab::{Kubelet, Lab, Process};
use serde_json::{Value, json};

use crate::support::*;

/// One rollout of one package with no interrupt, so that each step in the journal is a node's turn.
struct Fleet {
    _operator: Process,
    kubelet: Kubelet,
    lab: Lab,
    rollout: Value,
}

impl Fleet {
    /// Its batches have 1, 2, 4 and more nodes.
    fn start(nodes: usize, gates: Value) -> Result<Self> {
        let (lab, kubelet) = cluster_of((0..nodes).map(objects::node))?;
        let packages = json!({"tuning": package(json!({"configMap": {"level": "1"}}))});
        let rollout = skyhook("r", json!({"deploymentPolicy": "p", "gates": gates, "packages": packages}));
        lab.create(&policy_of(nodes, json!({"exponential": {}})))?;
        lab.create(&rollout)?;
        Ok(Self { _operator: operator(&lab, &[])?, kubelet, lab, rollout })
    }

    /// Four nodes, complete after an approval of their first batch.
    fn approved_and_complete() -> Result<Self> {
        let fleet = Self::start(4, json!({"approveAfterBatches": [1]}))?;
        until_held(&fleet.lab, &fleet.rollout, "ApprovalRequired")?;
        expect(&fleet.lab, "approve r", &[]);
        fleet.lab.until_complete(&fleet.rollout)?;
        Ok(fleet)
    }

    fn turns(&self) -> usize {
        self.kubelet.journal().done.len()
    }

    fn edit_package(&self, fields: Value) -> Result<()> {
        edit(&self.lab, &self.rollout, json!({"packages": {"tuning": fields}}))
    }

    /// After `cause`, exactly that many nodes have a turn before `reason` holds the rest.
    #[track_caller]
    fn assert_held_after(&self, nodes: usize, reason: &str, cause: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.turns();
        cause()?;
        self.lab.until("the first nodes have had their turn", || self.turns() >= before + nodes)?;
        let has_overrun = || self.turns() > before + nodes;
        let is_held = |status: &Value| waits_for(status, reason) && status["nodesInProgress"] == 0;
        self.lab.until_status(&self.rollout, |status| is_held(status) || has_overrun())?;
        assert_eq!(self.turns() - before, nodes, "turns before {reason}");
        Ok(())
    }

    fn run(&self, words: &str) -> Result<()> {
        let (code, text) = refit(&self.lab, words);
        anyhow::ensure!(code == 0, "refit {words}: exit {code}\n{text}");
        Ok(())
    }
}

#[test]
fn a_reset_needs_its_own_approval() -> Result<()> {
    let fleet = Fleet::approved_and_complete()?;
    fleet.assert_held_after(1, "ApprovalRequired", || fleet.run("reset r -y"))?;
    fleet.run("approve r")?;
    fleet.lab.until_complete(&fleet.rollout).map(drop)
}

#[test]
fn a_reset_of_one_package_after_completion_needs_its_own_approval() -> Result<()> {
    let fleet = Fleet::approved_and_complete()?;
    fleet.assert_held_after(1, "ApprovalRequired", || fleet.run("reset r --package tuning -y"))
}

#[test]
fn an_edit_that_is_undone_does_not_bring_its_old_approval_back() -> Result<()> {
    let fleet = Fleet::approved_and_complete()?;
    fleet.assert_held_after(1, "ApprovalRequired", || fleet.edit_package(json!({"configMap": {"level": "2"}})))?;
    edit(&fleet.lab, &fleet.rollout, json!({"gates": null}))?;
    fleet.lab.until_complete(&fleet.rollout)?;
    let first = json!({"gates": {"approveAfterBatches": [1]}, "packages": {"tuning": {"configMap": {"level": "1"}}}});
    fleet.assert_held_after(1, "ApprovalRequired", || edit(&fleet.lab, &fleet.rollout, first))
}

#[test]
fn an_edit_while_approval_is_awaited_starts_from_the_first_batch_size() -> Result<()> {
    let fleet = Fleet::start(12, json!({"approveAfterBatches": [2]}))?;
    fleet.lab.until("two batches have run", || fleet.turns() == 3)?;
    until_held(&fleet.lab, &fleet.rollout, "ApprovalRequired")?;
    fleet.assert_held_after(3, "ApprovalRequired", || fleet.edit_package(json!({"configMap": {"level": "2"}})))
}

#[test]
fn a_reset_after_a_rollback_is_held_by_the_gates() -> Result<()> {
    let fleet = Fleet::start(4, json!({}))?;
    fleet.lab.until_complete(&fleet.rollout)?;
    edit(&fleet.lab, &fleet.rollout, json!({"gates": {"soak": "1h"}}))?;
    fleet.assert_held_after(1, "Soak", || fleet.edit_package(json!({"version": "2.0.0"})))?;
    let before = fleet.turns();
    fleet.run("rollback r -y")?;
    fleet.lab.until("the canary has gone back", || fleet.turns() > before)?;
    fleet.lab.until_complete(&fleet.rollout)?;
    fleet.assert_held_after(1, "Soak", || fleet.run("reset r -y"))
}
