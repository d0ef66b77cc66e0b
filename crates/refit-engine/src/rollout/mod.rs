//! A Skyhook or NodeWright with its policy, checked and ready to be acted on.

mod compartment;
mod handling;
mod objects;
mod package;

use refit_api::{Calendar, DrainAction, DrainConfig, Duration, Flavor, Growth, LONGEST_ROLLOUT_NAME, Limit};
use refit_api::{NodeKey, OnFailure, OneOff, Pace, PolicySpec, Reason, Spec, keys};
use refit_placement::{Cluster, Pod};
use serde_json::Value;

pub use self::compartment::compartments_of;
pub(crate) use self::compartment::{Compartment, Matches, claimant, has_match, matches, precedence};
pub(crate) use self::handling::{Handling, Wave, is_package_pod};
use self::objects::{namesake, policy_of, source, unusable_variable};
pub(crate) use self::objects::{policy, served};
pub(crate) use self::package::{Package, work_of};
use crate::cluster::{Custom, View, rollout_label};
use crate::rollback::{Rollback, served_packages};
use crate::stored::{Content, History, Mark, history_name};
use crate::timetable::Timetable;
use crate::wait::Wait;

#[derive(Debug, Default)]
pub struct Rollout {
    pub flavor: Flavor,
    pub name: String,
    pub uid: String,
    /// Under a rollback, its `packages` are the earlier ones.
    pub spec: Spec,
    pub(crate) generation: i64,
    pub(crate) deleting: bool,
    pub(crate) paused: bool,
    pub(crate) disabled: bool,
    /// The command that has made it.
    pub(crate) one_off: Option<OneOff>,
    /// Nothing is done to a node until a deletion is sure to wait for the cleanup.
    pub(crate) has_finalizer: bool,
    /// The last approval given: the ID of a run, and a batch.
    pub(crate) approval: Option<(String, u32)>,
    /// The revision that a rollback restored last.
    pub(crate) restored: Option<String>,
    pub(crate) rollback: Option<Rollback>,
    /// The packages that the object itself names, which differ from those served while a rollback holds.
    pub(crate) declared: Declared,
    /// An invalid spec, or a missing policy.
    pub(crate) fault: Option<Wait>,
    pub(crate) packages: Vec<Package>,
    /// `__default__` is the last.
    pub(crate) compartments: Vec<Compartment>,
    /// Changes with the names and the selectors of the compartments. It is empty where there is only the default.
    pub(crate) division: String,
    /// What its policy allows, and probably does not intend.
    pub(crate) policy_warnings: Vec<String>,
    /// Each run starts from the first batch size.
    pub(crate) resets_batches: bool,
    pub(crate) max_unavailable: Option<Limit>,
    pub(crate) calendar: Option<Calendar>,
    pub(crate) drain: DrainConfig,
    /// Changes with anything about the packages.
    pub(crate) revision: String,
    /// Changes when finished nodes get new work.
    pub(crate) work: String,
    pub(crate) keys: Keys,
    /// The name of the ConfigMap with its history.
    pub(crate) history_name: String,
    /// All that the above was made from, to tell when it must be made again.
    source: Value,
}

#[derive(Debug, Default)]
pub(crate) struct Declared {
    pub revision: String,
    pub content: Content,
    /// Each name with its version.
    pub versions: Vec<(String, String)>,
    /// The field manager that last changed them.
    pub by: String,
}

impl Declared {
    fn of(spec: &Spec, custom: &Custom) -> Self {
        Self {
            revision: spec.revision(),
            content: Content::of_spec(&spec.packages),
            versions: spec.packages.iter().map(|(name, package)| (name.clone(), package.version.clone())).collect(),
            by: custom.managers.of(&["spec", "packages"]).into(),
        }
    }
}

/// The rollout's keys on a node.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    annotations: [[String; NodeKey::ALL.len()]; 2],
    pub record: String,
    pub not_ready: String,
    pub erroring: String,
}

impl Keys {
    pub fn of(&self, flavor: Flavor, key: NodeKey) -> &str {
        &self.annotations[flavor as usize][key as usize]
    }
}

impl Rollout {
    /// Stands in for a rollout that is gone without a cleanup.
    pub(crate) fn vanished(flavor: Flavor, name: &str) -> Self {
        let keys = Keys {
            annotations: Flavor::ALL.map(|flavor| NodeKey::ALL.map(|key| flavor.node_key(key, name))),
            record: keys::record(name),
            not_ready: flavor.key(&format!("{name}/NotReady")),
            erroring: flavor.key(&format!("{name}/Erroring")),
        };
        let whole = Compartment::fallback(None, None);
        Self { flavor, name: name.into(), deleting: true, keys, compartments: vec![whole], ..Self::default() }
    }

    pub(crate) fn new(view: &View, flavor: Flavor, custom: &Custom, history: &Result<History, String>) -> Self {
        let meta = &custom.meta;
        let is_on = |suffix| meta.annotations.get(&flavor.key(suffix)).is_some_and(|value| value == "true");
        let parsed = Spec::parse(&custom.spec).map_err(|fault| fault.to_string());
        let fault = match &parsed {
            _ if meta.name.len() > LONGEST_ROLLOUT_NAME => {
                Some(format!("metadata.name: is longer than {LONGEST_ROLLOUT_NAME} characters"))
            }
            _ if let Some(other) = namesake(view, custom) => {
                Some(format!("metadata.name: differs from {other} only in dots and dashes; choose another name"))
            }
            Err(error) => Some(error.clone()),
            Ok(spec) => spec.faults(flavor).first().map(ToString::to_string).or_else(|| unusable_variable(spec)),
        };
        let spec = parsed.unwrap_or_default();
        let deleting = meta.deletion_timestamp.is_some();

        let approval = meta.annotations.get(keys::APPROVED).and_then(|text| text.split_once(':'));
        let mut rollout = Self {
            uid: meta.uid.clone(),
            generation: meta.generation.unwrap_or(1),
            deleting,
            paused: is_on("pause"),
            disabled: is_on("disable"),
            one_off: OneOff::of(&meta.labels),
            has_finalizer: meta.finalizers.contains(&flavor.finalizer()),
            approval: approval.and_then(|(run, batch)| Some((run.into(), batch.parse().ok()?))),
            restored: meta.annotations.get(keys::ROLLBACK).cloned(),
            fault: fault.map(|cause| Wait::new(Reason::InvalidSpec, cause)),
            max_unavailable: spec.update_config.as_ref().and_then(|config| config.limit().ok()?),
            calendar: spec.schedule.as_ref().and_then(|schedule| schedule.calendar().ok()),
            drain: spec.drain_config.clone().unwrap_or_default(),
            history_name: history_name(&meta.name),
            source: source(view, flavor, custom, history),
            declared: Declared::of(&spec, custom),
            spec,
            ..Self::vanished(flavor, &meta.name)
        };
        if let Err(fault) = rollout.read_policy(policy_of(view, custom)) {
            rollout.fault.get_or_insert(fault);
        }
        if let Err(cause) = rollout.read_rollback(view, history) {
            rollout.fault = Some(Wait::new(Reason::InvalidSpec, cause));
        }
        let packages = &rollout.spec.packages;
        rollout.packages = packages.iter().map(|(name, spec)| Package::new(&rollout, name, spec)).collect();
        rollout.work = work_of(packages, deleting);
        rollout.revision = rollout.spec.revision();
        rollout
    }

    /// Puts the earlier packages in place of those that have been rolled back.
    fn read_rollback(&mut self, view: &View, history: &Result<History, String>) -> Result<(), String> {
        let map = &self.history_name;
        // It may hold a mark, so the spec's packages cannot be trusted without it.
        let history = history.as_ref().map_err(|cause| format!("ConfigMap {map} cannot be read: {cause}"))?;
        let Some(mark) = &history.rollback else { return Ok(()) };
        let is_held = history.holds_back(&self.spec);
        if is_held {
            let earlier = served_packages(history, mark, &self.name, &self.spec.packages, &|name| view.data_of(name));
            let missing = || format!("ConfigMap {map} has lost the packages of its rollback");
            self.spec.packages = earlier.ok_or_else(missing)?;
            self.restored = Some(self.spec.revision());
        }
        if is_held || self.restored.as_ref() == Some(&self.declared.revision) {
            self.rollback = Some(Rollback { mark: mark.clone(), is_held });
        }
        Ok(())
    }

    fn read_policy(&mut self, policy: Option<&Custom>) -> Result<(), Wait> {
        let own_choice = self.spec.deployment_policy_options.as_ref().map(|o| o.reset_batch_state_on_completion);
        self.resets_batches = own_choice.unwrap_or(false);
        let Some(name) = self.spec.policy_name() else {
            let whole =
                Pace { initial_batch: u32::MAX, batch_threshold: 100, failure_threshold: None, safety_limit: 50 };
            self.compartments = vec![Compartment::fallback(self.spec.budget(), Some((Growth::Fixed, whole)))];
            return Ok(());
        };
        let missing = || Wait::new(Reason::DeploymentPolicyNotFound, format!("deploymentPolicy {name:?} not found"));
        let invalid = |cause| Wait::new(Reason::InvalidSpec, format!("deploymentPolicy {name:?}: {cause}"));
        let policy =
            PolicySpec::parse(&policy.ok_or_else(missing)?.spec).map_err(|fault| invalid(fault.to_string()))?;
        if let Some(fault) = policy.faults().first() {
            return Err(invalid(fault.to_string()));
        }
        self.resets_batches = own_choice.unwrap_or(policy.reset_batch_state_on_completion);
        self.compartments = Compartment::of_policy(&policy);
        self.division = compartment::division(&policy);
        self.policy_warnings =
            policy.warnings().iter().map(|warning| format!("deploymentPolicy {name:?}: {warning}")).collect();
        Ok(())
    }

    pub(crate) fn is_current(
        &self,
        view: &View,
        flavor: Flavor,
        custom: &Custom,
        history: &Result<History, String>,
    ) -> bool {
        self.source == source(view, flavor, custom, history)
    }

    pub(crate) fn key(&self, key: NodeKey) -> &str {
        self.keys.of(self.flavor, key)
    }

    pub(crate) fn is_invalid(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.reason == Reason::InvalidSpec)
    }

    /// Whether it may do anything new at all.
    pub(crate) fn is_running(&self) -> bool {
        !self.paused && !self.disabled && self.fault.is_none()
    }

    /// The mark of the rollback, while the spec names the revision that was rolled back.
    pub(crate) fn held_rollback(&self) -> Option<&Mark> {
        self.rollback.as_ref().filter(|rollback| rollback.is_held).map(|rollback| &rollback.mark)
    }

    /// What keeps `onFailure: Rollback` from acting on a failed node.
    pub(crate) fn rollback_warning(&self) -> Option<String> {
        let policy = self.spec.policy_name().filter(|_| self.spec.on_failure == Some(OnFailure::Rollback))?;
        let mut paces = self.compartments.iter().filter_map(|compartment| compartment.strategy);
        let is_idle = self.fault.is_none() && paces.all(|(_, pace)| pace.failure_threshold.is_none());
        is_idle.then(|| {
            format!("no failed node sets off spec.onFailure, as deploymentPolicy {policy:?} has no failureThreshold")
        })
    }

    /// Tells apart the sets of packages that the rollout has served, in names on the host.
    pub(crate) fn serial(&self) -> String {
        match self.held_rollback() {
            Some(_) => format!("{}-{}-{}", self.uid, self.generation, self.revision),
            None => format!("{}-{}", self.uid, self.generation),
        }
    }

    /// An uninstall waits for every node, as nothing would be left to catch one up.
    pub(crate) fn skips_unavailable(&self) -> bool {
        !self.deleting && self.spec.update_config.as_ref().is_some_and(|config| config.skip_unavailable == Some(true))
    }

    /// Whether its packages are the ones that a rollback put back.
    pub(crate) fn is_rolled_back(&self) -> bool {
        self.restored.as_ref() == Some(&self.revision)
    }

    /// Under a policy a failed node leaves its batch, and thresholds decide. Otherwise it halts the rollout.
    pub(crate) fn goes_on_after_failures(&self) -> bool {
        self.spec.policy_name().is_some() && !self.paused
    }

    pub(crate) fn takes_control_plane_first(&self) -> bool {
        self.spec.update_config.as_ref().is_some_and(|config| config.control_plane_first == Some(true))
    }

    /// The index of the compartment of that name, or else of `__default__`.
    pub(crate) fn compartment_index(&self, name: &str) -> usize {
        self.compartments.iter().position(|compartment| compartment.name == name).unwrap_or(self.compartments.len() - 1)
    }

    pub(crate) fn protects(&self, pod: &Pod) -> bool {
        let selector = self.spec.pod_non_interrupt_labels.as_ref();
        selector.is_some_and(|selector| !selector.is_empty() && selector.matches(&pod.identity.labels))
    }

    /// With no budget and no policy there are no batches: a place is refilled as soon as it is free.
    pub(crate) fn is_sliding(&self) -> bool {
        self.spec.budget().is_none() && self.spec.policy_name().is_none()
    }

    pub(crate) fn failure_domain(&self) -> Option<&str> {
        self.spec.update_config.as_ref()?.failure_domain.as_deref()
    }

    pub(crate) fn keep_together(&self) -> Option<&str> {
        self.spec.update_config.as_ref()?.keep_together.as_deref()
    }

    pub(crate) fn timetable(&self, node_time: Duration) -> Timetable<'_> {
        Timetable::new(&self.spec, self.calendar.as_ref(), node_time)
    }

    pub(crate) fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    pub(crate) fn reboot_timeout(&self) -> Duration {
        self.spec.reboot_timeout.and_then(Duration::non_zero).unwrap_or(Duration::from_secs(30 * 60))
    }

    pub(crate) fn repairs_drift(&self) -> bool {
        !self.deleting && self.spec.drift.as_ref().is_some_and(|drift| drift.repair == Some(true))
    }

    /// Rollouts run in the order of this, and then of their names.
    pub(crate) fn precedence(&self) -> (bool, Option<OneOff>, i64) {
        (self.one_off.is_none(), self.one_off, self.spec.priority)
    }

    /// Picks the pods that its drains take off a node.
    pub(crate) fn evicts(&self) -> impl Fn(&Cluster, &Pod) -> bool {
        |cluster, pod| Handling::of(self, cluster, pod).leaves()
    }

    /// Whether it matters to a queued node which pods are on it.
    pub(crate) fn may_wait_for_pods(&self) -> bool {
        self.drain.rules.iter().any(|rule| rule.action == DrainAction::Wait)
    }

    /// Whether a rule may leave some pods of a PodDisruptionBudget while others are evicted.
    pub(crate) fn may_leave_pods(&self) -> bool {
        self.drain.rules.iter().any(|rule| rule.action == DrainAction::Leave)
    }

    /// `<rollout>-<package>-<version>`, unless that name is not valid or is someone else's.
    pub(crate) fn config_map_name<'p>(&self, view: &View, package: &'p Package) -> &'p String {
        let is_free =
            |name: &&String| view.config_maps.get(*name).is_none_or(|map| rollout_label(&map.meta) == Some(&self.name));
        package.plain_config_map.as_ref().filter(is_free).unwrap_or(&package.own_config_map)
    }
}
