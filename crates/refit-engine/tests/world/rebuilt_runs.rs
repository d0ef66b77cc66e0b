//! What a run keeps of its gates and numbers when the ledger is lost, or put back from a backup.

use jiff::SignedDuration;
use refit_api::{Stage, keys};
use refit_engine::Resource;
use serde_json::{Value, json};

use crate::cluster::commands::{change_ledger, reset, retry};
use crate::cluster::machines::delete_node;
use crate::cluster::{Fate, LEDGER, World, rebooting};
use crate::permission::{IGNORE, gated};

/// Its gate times out after five minutes.
fn with_a_firing_alert() -> World {
    let mut world = World::new(2);
    world.alert = Some("firing".into());
    let gates = json!({"prometheus": [{"url": "http://p", "query": "q"}], "timeout": "5m"});
    world.apply("r", json!({"interruptionBudget": {"count": 1}, "gates": gates, "packages": rebooting()}));
    world
}

#[test]
fn a_ledger_from_before_an_edit_does_not_give_its_run_another_first_batch() {
    let mut world = gated(3, json!({"approveAfterBatches": [1]}));
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    world.apply("r", json!({"packages": {"kernel": {"version": "2.0.0"}}}));
    world.settle();
    let text = backup["data"]["ledger.json"].as_str().unwrap().replace(r#""epoch":1"#, r#""epoch":2"#);
    let mut ledger: Value = serde_json::from_str(&text).unwrap();
    ledger["tickets"] = 9.into();
    world.server.change(Resource::ConfigMap, LEDGER, |map| map["data"]["ledger.json"] = ledger.to_string().into());
    world.settle();
    assert_eq!(world.summary("r"), "waiting 1/3 ApprovalRequired");
}

#[test]
fn each_reset_of_a_ledger_from_a_backup_begins_another_run() {
    let mut world = gated(3, json!({"approveAfterBatches": [1]}));
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    // No node shows that there has been a run since the backup.
    world.refused_name = Some("n0".into());
    let [first, second] = [(); 2].map(|()| {
        world.server.put(Resource::ConfigMap, LEDGER, backup.clone());
        reset(&mut world, "r");
        world.run(10);
        world.status("r").run.unwrap().id
    });
    assert_ne!(first, second);
}

#[test]
fn a_gate_that_has_timed_out_stays_failed_when_the_ledger_is_lost_in_a_pause() {
    let mut world = with_a_firing_alert();
    world.run(600);
    world.annotate("r", "skyhook.nvidia.com/pause", Some("true"));
    world.settle();
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.settle();
    world.alert = None;
    world.annotate("r", "skyhook.nvidia.com/pause", None);
    world.settle();
    assert_eq!((world.admitted().len(), world.status("r").waits[0].reason.into()), (1, "RolloutStopped"));
    retry(&mut world, "r");
    world.settle();
    assert_eq!(world.summary("r"), "complete 2/2");
}

#[test]
fn a_gate_that_has_timed_out_holds_no_deletion_when_the_ledger_is_lost() {
    let mut world = with_a_firing_alert();
    world.apply("r", json!({"packages": {"kernel": {"uninstall": {"enabled": true}}}}));
    world.run(600);
    world.done.clear();
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.delete("r");
    world.restart();
    world.run(600);
    assert_eq!(world.take_done(0), ["kernel uninstall", "reboot"]);
}

#[test]
fn a_deletion_gives_out_number_0_once_although_the_ledger_is_lost() {
    let mut world = gated(2, json!({}));
    world.apply("r", json!({"packages": {"kernel": {"uninstall": {"enabled": true}}}}));
    world.settle();
    world.label(1, IGNORE, "true");
    world.delete("r");
    world.settle();
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.restart();
    world.settle();
    world.label(1, IGNORE, "false");
    world.is_kubelet_idle = true;
    world.run(10);
    let numbers = world.orders.values().filter(|pod| pod.node.name == "n01" && pod.stages[0] == Stage::Uninstall);
    assert_eq!(Vec::from_iter(numbers.map(|pod| pod.order > 0)), [true]);
}

#[test]
fn a_canary_that_was_deleted_in_its_soak_holds_the_gate_when_the_ledger_is_lost() {
    let mut world = gated(2, json!({"soak": "1h"}));
    delete_node(&mut world, "n00");
    world.settle();
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.run(7200);
    assert_eq!(world.summary("r"), "waiting 0/1 Soak");
    retry(&mut world, "r");
    world.settle();
    assert_eq!(world.summary("r"), "complete 1/1");
}

/// With an approval after the canary. Returns a backup of the ledger.
fn roll_over_pool(world: &mut World, pool: &str) -> Value {
    let spec = json!({
        "nodeSelectors": {"matchLabels": {"pool": pool}}, "interruptionBudget": {"count": 1},
        "gates": {"approveAfterBatches": [1]}, "packages": rebooting(),
    });
    world.apply("r", spec);
    world.settle();
    world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone()
}

#[test]
fn a_ledger_that_is_put_back_is_noticed_although_no_node_tells() {
    let mut world = World::new(2);
    world.fate = Box::new(|_, _| Fate::Hang);
    let backup = roll_over_pool(&mut world, "gpu");
    // The canary finishes, and takes its record along as it leaves.
    world.label(0, "pool", "none");
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.settle();
    assert_eq!(world.summary("r"), "waiting 0/1 ApprovalRequired");
}

#[test]
fn a_canary_that_leaves_keeps_its_record_until_a_restored_ledger_is_rebuilt() {
    let mut world = World::new(2);
    let backup = roll_over_pool(&mut world, "later");
    world.fate = Box::new(|_, work| if work.contains("post") { Fate::Hang } else { Fate::Succeed });
    (0..2).for_each(|index| world.label(index, "pool", "later"));
    world.settle();
    world.label(0, "pool", "none");
    world.refused_name = Some("ledger".into());
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    world.refused_name = None;
    world.settle();
    assert_eq!(world.summary("r"), "waiting 0/1 ApprovalRequired");
}

#[test]
fn a_canary_holds_its_soak_when_a_ledger_from_before_a_loss_is_put_back() {
    for is_edited_since in [false, true] {
        let mut world = World::new(2);
        let until = world.now + SignedDuration::from_mins(10);
        let schedule = json!({"freezes": [{"from": world.now, "until": until}]});
        let (budget, gates) = (json!({"count": 1}), json!({"soak": "1h"}));
        let spec = json!({"interruptionBudget": budget, "gates": gates, "schedule": schedule, "packages": rebooting()});
        world.apply("r", spec);
        world.settle();
        // No node shows this second run, so the ledger that is rebuilt counts from one again.
        world.apply("r", json!({"packages": {"kernel": {"version": "2.0.0"}}}));
        world.settle();
        let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
        if is_edited_since {
            world.apply("r", json!({"packages": {"kernel": {"version": "3.0.0"}}}));
        }
        world.server.remove(Resource::ConfigMap, LEDGER);
        world.run(600);
        assert_eq!(world.summary("r"), "waiting 1/2 Soak");
        world.server.put(Resource::ConfigMap, LEDGER, backup);
        world.settle();
        assert_eq!(world.summary("r"), "waiting 1/2 Soak", "{is_edited_since}");
    }
}

#[test]
fn a_ledger_from_just_before_a_reset_does_not_bring_its_approval_back() {
    let mut world = gated(3, json!({"approveAfterBatches": [1]}));
    world.apply("r", json!({"serial": "perhaps"}));
    let run = world.status("r").run.unwrap().id;
    world.annotate("r", keys::APPROVED, Some(&format!("{run}:1")));
    world.settle();
    let backup = world.server.get(Resource::ConfigMap, LEDGER).unwrap().clone();
    change_ledger(&mut world, |ledger| ledger.reset("r"));
    world.settle();
    world.server.put(Resource::ConfigMap, LEDGER, backup);
    world.apply("r", json!({"serial": null}));
    world.settle();
    assert!(world.status("r").awaiting_approval.is_some(), "{}", world.summary("r"));
}

#[test]
fn a_ledger_that_is_lost_under_an_invalid_spec_still_holds_the_approval() {
    let version = |version| json!({"packages": {"kernel": {"version": version}}});
    for (invalid, mended) in [
        (json!({"autoTaintNewNodes": "perhaps"}), json!({"autoTaintNewNodes": null})),
        (version("newest"), version("1.0.0")),
    ] {
        let mut world = gated(3, json!({"approveAfterBatches": [1]}));
        delete_node(&mut world, "n00");
        world.apply("r", invalid);
        world.settle();
        world.server.remove(Resource::ConfigMap, LEDGER);
        world.settle();
        world.apply("r", mended);
        world.settle();
        assert_eq!(world.summary("r"), "waiting 0/2 ApprovalRequired");
    }
}

#[test]
fn a_ledger_that_is_lost_with_the_only_node_of_a_later_run_still_holds_the_approval() {
    let mut world = gated(3, json!({}));
    let edit = json!({"gates": {"approveAfterBatches": [1]}, "packages": {"kernel": {"version": "2.0.0"}}});
    world.apply("r", edit);
    world.settle();
    delete_node(&mut world, "n00");
    world.settle();
    world.server.remove(Resource::ConfigMap, LEDGER);
    world.restart();
    world.settle();
    assert_eq!(world.summary("r"), "waiting 0/2 ApprovalRequired");
}
