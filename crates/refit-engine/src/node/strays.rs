//! Package pods that no run names.

use jiff::Timestamp;
use refit_api::Duration;
use refit_placement::Phase;

use super::work::Work;
use crate::package_pod::PackagePod;

impl Work<'_, '_> {
    /// Deletes the pods that no run names. Finished ones may stay a while for their logs.
    pub fn delete_stray_pods(&mut self) {
        let inherits_interrupt = self.record.interrupt.as_ref().is_some_and(|request| request.inherited);
        for pod in self.pods.clone() {
            let wanted = match &pod.run {
                Some(id) => self.record.runs().any(|run| run.id == *id),
                None => {
                    pod.of_job || pod.is_interrupt() && inherits_interrupt || pod.is_live() && pod.trouble.is_none()
                }
            };
            // A pod that is older than its node was meant for another machine.
            let foreign = pod.created < self.node.created;
            if wanted || pod.terminating && !foreign {
                continue;
            }
            let expiry = self.expiry(pod);
            if self.shared.alarm.has_passed(expiry, self.cx.now) {
                self.act(super::delete(pod, foreign.then_some(0)));
            }
        }
    }

    fn expiry(&self, pod: &PackagePod) -> Timestamp {
        let settings = self.cx.settings;
        let supervised = self.rollout.flavor.supervises_stages();
        let keep = match pod.phase {
            _ if self.standing.retired => None,
            Phase::Succeeded => settings.keep_succeeded.or(supervised.then_some(Duration::from_secs(3600))),
            Phase::Failed => supervised.then_some(settings.keep_failed),
            _ => None,
        };
        keep.map_or(Timestamp::MIN, |keep| keep.after(pod.ended.unwrap_or(pod.created)))
    }
}
