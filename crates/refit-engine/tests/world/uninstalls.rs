//! Packages that leave a node, because the spec says so or the rollout is deleted.

use refit_engine::Settings;
use serde_json::{Value, json};

use crate::cluster::machines::boot;
use crate::cluster::{Fate, World, package};
use crate::lifecycle::{after, failing, service, started};

fn removable() -> Value {
    let base = json!({"uninstall": {"enabled": true}, "interrupt": {"type": "reboot"}});
    json!({
        "aa": package(base.clone()),
        "bb": package(json!({
            "uninstall": base["uninstall"], "interrupt": service(&["x"]), "dependsOn": {"aa": "1.0.0"},
        })),
    })
}

#[test]
fn deletion_uninstalls_dependants_first_with_one_interrupt() {
    let mut world = started(removable());
    world.done.clear();
    world.annotate("r", "skyhook.nvidia.com/pause", Some("true"));
    world.delete("r");
    world.settle();
    assert_eq!(world.status("r").condition("DeletionBlocked").unwrap().reason, "PausedWithPendingUninstall");
    world.annotate("r", "skyhook.nvidia.com/pause", None);
    world.settle();
    assert_eq!(world.take_done(0), ["bb uninstall", "aa uninstall", "reboot"]);
    assert!(!world.exists("r") && world.leftovers().is_empty());
    assert_eq!(Vec::from_iter(world.node(0).annotations.keys()), [refit_api::keys::HISTORY]);
}

#[test]
fn a_failing_install_can_be_uninstalled() {
    let mut world = World::new(1);
    world.fate = failing("apply", Fate::Fail);
    world.apply("r", json!({"packages": removable()}));
    world.settle();
    world.delete("r");
    world.settle();
    assert_eq!(world.take_done(0), ["aa uninstall", "reboot"]);
    assert!(!world.exists("r"));
}

#[test]
fn an_uninstall_can_be_called_off_and_its_interrupt_cannot() {
    let mut world = started(json!({"aa": removable()["aa"]}));
    world.safety.allows_reruns = true;
    let uninstall = |world: &mut World, hangs| {
        world.fate = failing(hangs, Fate::Hang);
        world.apply("r", json!({"packages": {"aa": {"uninstall": {"apply": true}}}}));
        world.settle();
        assert!(world.status("r").condition("UninstallInProgress").is_some());
        world.fate = Box::new(|_, _| Fate::Succeed);
    };
    uninstall(&mut world, "uninstall");
    assert_eq!(
        after(&mut world, json!({"aa": {"uninstall": {"apply": false}}})),
        ["aa apply+config", "reboot", "aa post-interrupt"]
    );
    uninstall(&mut world, "reboot");
    assert_eq!(after(&mut world, json!({"aa": {"interrupt": null}})), ["reboot"]);
    assert_eq!(world.node(0).annotations["skyhook.nvidia.com/nodeState_r"], "{}");
    assert!(world.status("r").warnings[0].contains("no node has the package"));
}

#[test]
fn a_dependant_of_an_uninstalled_package_is_blocked() {
    let mut packages = removable();
    packages["aa"]["uninstall"]["apply"] = true.into();
    let world = started(packages);
    assert_eq!(world.summary("r"), "blocked 0/1 DependencyUninstalled");
    assert!(world.cordoned().is_empty());
}

#[test]
fn an_uninstall_after_a_failed_upgrade_leaves_no_version_behind() {
    let mut world = World::new(1);
    world.fate = failing("upgrade", Fate::Fail);
    for (change, done) in [
        (package(json!({"uninstall": {"enabled": true}})), &["pkg apply+config"][..]),
        (json!({"version": "1.1.0"}), &[]),
        (json!({"uninstall": {"apply": true}}), &["pkg uninstall"]),
        (json!({"version": "1.0.0", "uninstall": {"apply": false}}), &["pkg apply+config"]),
    ] {
        world.apply("r", json!({"packages": {"pkg": change}}));
        world.settle();
        assert_eq!(world.take_done(0), done);
    }
}

#[test]
fn a_reboot_does_not_stand_in_for_an_uninstall() {
    let mut world = World::with(1, Settings { reapply_on_reboot: true, ..Settings::default() });
    world.apply("r", json!({"packages": {"pkg": package(json!({"uninstall": {"enabled": true}}))}}));
    world.settle();
    world.done.clear();
    world.apply("r", json!({"packages": {"pkg": {"uninstall": {"apply": true}}}}));
    boot(&mut world, "n00");
    world.settle();
    assert_eq!(world.take_done(0), ["pkg uninstall"]);
}

#[test]
fn a_package_that_a_reboot_undid_is_applied_again_when_its_uninstall_is_called_off() {
    let mut world = World::with(1, Settings { reapply_on_reboot: true, ..Settings::default() });
    world.apply("r", json!({"packages": {"pkg": package(json!({"uninstall": {"enabled": true}}))}}));
    world.settle();
    world.annotate("r", "skyhook.nvidia.com/pause", Some("true"));
    world.apply("r", json!({"packages": {"pkg": {"uninstall": {"apply": true}}}}));
    boot(&mut world, "n00");
    world.settle();
    world.annotate("r", "skyhook.nvidia.com/pause", None);
    assert_eq!(after(&mut world, json!({"pkg": {"uninstall": {"apply": false}}})), ["pkg apply+config"]);
}

#[test]
fn a_half_installed_package_is_uninstalled_although_a_reboot_has_made_the_node_forget_it() {
    let mut world = World::with(1, Settings { reapply_on_reboot: true, ..Settings::default() });
    let kernel =
        json!({"interrupt": {"type": "reboot"}, "dependsOn": {"tuning": "1.0.0"}, "uninstall": {"enabled": true}});
    world.apply("r", json!({"packages": {"tuning": package(json!({})), "kernel": package(kernel)}}));
    world.fate = failing("kernel", Fate::Hang);
    world.run(60);
    boot(&mut world, "n00");
    world.fate = failing("tuning", Fate::Hang);
    assert!(world.run_until(60, |world| !world.node(0).annotations["refit.dev/record_r"].contains(r#""kernel":"#)));
    world.apply("r", json!({"packages": {"kernel": {"uninstall": {"apply": true}}}}));
    world.fate = Box::new(|_, _| Fate::Succeed);
    world.settle();
    let done = world.take_done(0);
    assert!(done.iter().any(|step| step.contains("uninstall")) && world.cordoned().is_empty(), "{done:?}");
}
