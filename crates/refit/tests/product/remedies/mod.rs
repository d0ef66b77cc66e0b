//! Every reason for a wait: it is brought about, what `refit why` prints is done, and the rollout completes.

mod causes;
mod host;
mod scene;

use std::sync::Mutex;

use anyhow::{Context, Result};
use refit_api::Reason;
use refit_lab::{Fate, Parts, repository};
use serde_json::Value;
use strum::IntoEnumIterator;

use self::scene::{Fates, Scene};
use crate::support::*;

/// Most of a scene's time is spent waiting for a timeout.
const AT_ONCE: usize = 8;

#[test]
fn every_wait_has_a_remedy_that_works() -> Result<()> {
    let (_operator, kubelet, lab) = cluster(Parts::ApiServer, 0)?;
    let fates = Fates::default();
    let shared = fates.clone();
    kubelet.set_fate(move |work| {
        let fates = shared.lock().unwrap();
        fates.get(&work.node).or(fates.get(&work.package)).copied().unwrap_or(Fate::Succeed)
    });
    // This one needs a watch that goes silent, which `currency` provides.
    let reasons = Mutex::new(Reason::iter().filter(|reason| *reason != Reason::StaleView).enumerate());
    let failures = Mutex::new(Vec::new());
    let play = || {
        while let Some((index, reason)) = { reasons.lock().unwrap().next() } {
            let scene = Scene { lab: &lab, kubelet: &kubelet, fates: &fates, reason, first: 2 * index };
            let played = scene.add_nodes().and_then(|()| causes::bring_about_and_clear(&scene)).and_then(|()| {
                scene.until(|status| status["status"] == "complete").context("the remedy has not helped")
            });
            failures.lock().unwrap().extend(played.err().map(|error| format!("{reason}: {error:#}")));
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| _ = scope.spawn(play)));
    let failures = failures.into_inner()?;
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

#[test]
fn every_reason_that_needs_a_person_has_an_alert() -> Result<()> {
    use Reason::*;
    let text = std::fs::read_to_string(repository().join("chart/files/alerts.yaml"))?;
    let file: Value = serde_saphyr::from_str(&text)?;
    let rules = file["groups"][0]["rules"].as_array().unwrap().iter();
    let patterns = rules.filter_map(|rule| rule["expr"].as_str()?.split_once("reason=~\"")?.1.split('"').next());
    let alerted: Vec<_> = patterns.flat_map(|pattern| pattern.split('|')).collect();
    let known: Vec<_> = Reason::iter().map(<&str>::from).collect();
    assert!(alerted.iter().all(|reason| known.contains(reason)), "{alerted:?}");

    // These were asked for, or wait for a node that has an alert of its own.
    let needs_nobody =
        [NodeIgnored, Paused, Disabled, Freeze, OutsideWindow, FailureDomain, EarlierRollout, Budget, Batch];
    let silent: Vec<_> = Reason::iter().filter(|reason| !alerted.contains(&reason.into())).collect();
    assert!(silent.iter().all(|reason| needs_nobody.contains(reason)), "{silent:?}");
    Ok(())
}
