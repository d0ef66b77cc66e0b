//! The reasons that come of checks and of the `manual` interrupt.

use anyhow::Result;
use refit_api::Reason::*;
use refit_lab::Fate;
use serde_json::json;

use super::causes::with_fate;
use super::scene::Scene;

pub fn bring_about_and_clear(scene: &Scene) -> Result<()> {
    let checks_first = json!({"packages": {"kernel": {"skipIfChecksPass": true}}});
    let undo = || scene.kubelet.set_matching(&scene.node(0), "kernel", false);
    let is_put_right = || scene.until(|status| status["driftedNodes"].is_null() && status["status"] == "complete");
    match scene.reason {
        Checking => with_fate(scene, Fate::Hang, checks_first)?.is_to_wait(),
        CheckFailed => with_fate(scene, Fate::Fail, checks_first)?
            .edit("correct the check", json!({"packages": {"kernel": {"version": "1.0.1"}}})),
        Drifted => {
            scene.start(json!({"drift": {"checkEvery": "2s"}}))?;
            scene.until(|status| status["status"] == "complete")?;
            undo();
            scene.why(0)?.edit("set drift.repair", json!({"drift": {"repair": true}}))?;
            is_put_right()
        }
        DriftPersists => {
            scene.set_fate(0, Fate::DoesNotLast);
            scene.start(json!({"drift": {"checkEvery": "1s", "repair": true}}))?;
            let remedy = scene.why(0)?;
            scene.set_fate(0, Fate::Succeed);
            remedy.run("refit retry")?;
            is_put_right()
        }
        _ => {
            scene.start(json!({"packages": {"kernel": {"interrupt": {"type": "manual"}}}}))?;
            (0..2).try_for_each(|index| scene.why(index)?.run("refit release"))
        }
    }
}
