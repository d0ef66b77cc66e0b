//! The checks that a schema cannot make. The API server makes most of them too, through `constraints`.

use std::collections::BTreeSet;

use refit_placement::{Fault, IntOrString, LabelSelector, Quantity, is_label_key};

use super::spec::glob_matches;
use super::wording::{self, PACKAGE_NAME};
use super::{Budget, DEFAULT_COMPARTMENT, Flavor, ImageRef, Package, PackageResources, PolicySpec, Spec, Strategy};
use super::{DrainConfig, Limit, UpdateConfig, Version, validate_host};
use crate::Interrupt;

impl UpdateConfig {
    pub fn limit(&self) -> Result<Option<Limit>, Fault> {
        let percent = self.use_percentage == Some(true);
        let (field, text) = match (self.max_unavailable_value, &self.max_unavailable) {
            (Some(_), Some(_)) => return Err(Fault::new("", wording::ONE_LIMIT)),
            (None, _) if percent => return Err(Fault::new("usePercentage", wording::PERCENTAGE_OF_VALUE)),
            (None, None) => return Ok(None),
            (Some(value), None) => ("maxUnavailableValue", format!("{value}{}", if percent { "%" } else { "" })),
            (None, Some(limit)) => ("maxUnavailable", limit.to_string()),
        };
        text.parse().map(Some).map_err(|cause| Fault::new(field, cause))
    }
}

pub fn is_package_name(name: &str) -> bool {
    PACKAGE_NAME.matches(name)
}

/// Whether a `configMap` key is, by its name, a script that only an install or an upgrade runs.
pub fn is_install_script(key: &str) -> bool {
    key.strip_suffix(".sh").is_some_and(|stem| ["apply", "upgrade", "install"].contains(&stem))
}

#[derive(Default)]
struct Faults(Vec<Fault>);

impl Faults {
    fn when(&mut self, wrong: bool, field: &str, cause: impl Into<String>) {
        if wrong {
            self.0.push(Fault::new(field, cause));
        }
    }

    fn under(&mut self, field: &str, faults: impl IntoIterator<Item = Fault>) {
        self.0.extend(faults.into_iter().map(|fault| fault.under(field)));
    }
}

pub(super) fn spec_faults(spec: &Spec, flavor: Flavor) -> Vec<Fault> {
    let mut faults = Faults::default();
    let both = spec.interruption_budget.as_ref().is_some_and(|b| b.count.is_some() && b.percent.is_some());
    faults.when(both, "spec.interruptionBudget", wording::COUNT_OR_PERCENT);
    let beside_policy = spec.budget().is_some() && spec.policy_name().is_some();
    faults.when(beside_policy, "spec.interruptionBudget", wording::BUDGET_OR_POLICY);
    faults.under("spec.nodeSelectors", spec.node_selectors.as_ref().and_then(LabelSelector::fault));
    faults.under("spec.podNonInterruptLabels", spec.pod_non_interrupt_labels.as_ref().and_then(LabelSelector::fault));
    faults.under("spec.nodeAffinity", spec.node_affinity.as_ref().and_then(|affinity| affinity.fault()));
    for (i, toleration) in spec.additional_tolerations.iter().enumerate() {
        faults.under(&format!("spec.additionalTolerations[{i}]"), toleration.fault());
    }
    if let Some(config) = &spec.update_config {
        faults.under("spec.updateConfig", config.limit().err());
        for (field, key) in [("failureDomain", &config.failure_domain), ("keepTogether", &config.keep_together)] {
            let is_bad = key.as_deref().is_some_and(|key| !is_label_key(key));
            faults.when(is_bad, &format!("spec.updateConfig.{field}"), "is not a valid label key");
        }
    }
    faults.under("spec.drainConfig", spec.drain_config.iter().flat_map(DrainConfig::faults));
    for (i, gate) in spec.gates.iter().flat_map(|gates| &gates.objects).enumerate() {
        faults.under(&format!("spec.gates.objects[{i}]"), gate.faults());
    }
    faults.under("spec.schedule", spec.schedule.as_ref().and_then(|schedule| schedule.calendar().err()));
    for (name, package) in &spec.packages {
        faults.under(&format!("spec.packages.{name}"), package_faults(spec, name, package, flavor));
    }
    faults.0.extend(validate_host::clashes(spec));
    let is_too_often = spec.drift.as_ref().is_some_and(|drift| drift.check_every.secs() == 0);
    faults.when(is_too_often, "spec.drift.checkEvery", wording::SHORTEST_PERIOD);
    if let Some(cycle) = cycle(spec) {
        let field = format!("spec.packages.{}.dependsOn", cycle[0]);
        faults.when(true, &field, format!("dependency cycle: {}", cycle.join(" -> ")));
    }
    faults.0
}

pub(super) fn spec_warnings(spec: &Spec) -> Vec<Fault> {
    let interrupts = spec.packages.values().any(|p| p.interrupt.is_some() || !p.config_interrupts.is_empty());
    let capped = spec.update_config.as_ref().is_some_and(|config| config.limit().is_ok_and(|l| l.is_some()));
    let mut warnings = Faults::default();
    warnings.when(
        interrupts && !capped && spec.budget().is_none() && spec.policy_name().is_none(),
        "spec.packages",
        "an interrupt with no limit takes all selected nodes out at once; \
             set updateConfig.maxUnavailable, interruptionBudget or deploymentPolicy",
    );
    warnings.0
}

fn package_faults(spec: &Spec, name: &str, package: &Package, flavor: Flavor) -> Vec<Fault> {
    let mut faults = Faults::default();
    faults.when(!is_package_name(name), "", PACKAGE_NAME.expected);
    faults.when(package.name.as_ref().is_some_and(|own| !own.is_empty() && own != name), "name", wording::NAME_IS_KEY);
    let version = &package.version;
    faults.when(Version::parse(version).is_none(), "version", format!("{version:?} {}", wording::VERSION.expected));
    faults.when(version.contains('+'), "version", "build metadata (+) cannot be part of an image tag or a label");
    faults.when(name.len() + version.len() > 62, "version", wording::LABEL_LENGTH);
    let image = ImageRef::parse(&package.image);
    match &package.host {
        Some(host) => faults.0.extend(validate_host::faults(package, host)),
        None if package.image.is_empty() => faults.when(true, "image", "is required, unless the package has host"),
        None => faults.when(image.repository.is_empty(), "image", "names no repository"),
    }
    if !flavor.drops_image_tags() {
        faults.when(image.digest.is_some(), "image", wording::INLINE_DIGEST);
        faults.when(image.tag.is_some(), "image", wording::INLINE_TAG);
    }
    faults.when(
        package.is_marked_for_uninstall() && !package.can_uninstall(),
        "uninstall",
        wording::APPLY_NEEDS_ENABLED,
    );
    for key in package.config_map.keys() {
        faults.when(!wording::FILE_NAME.matches(key), &format!("configMap.{key}"), wording::FILE_NAME.expected);
    }
    let bytes: usize = package.files().iter().map(|(key, text)| key.len() + text.len()).sum();
    let field = if package.host.is_some() { "host" } else { "configMap" };
    faults.when(bytes > 1 << 20, field, "is larger than the 1 MiB that a ConfigMap holds");
    let interrupts = package.interrupt.iter().chain(package.config_interrupts.values());
    let is_mixed = interrupts.map(Interrupt::is_manual).collect::<BTreeSet<_>>().len() > 1;
    faults.when(is_mixed, "configInterrupts", "either all of a package's interrupts are manual, or none");
    for pattern in package.config_interrupts.keys() {
        let matched = package.config_map.contains_key(pattern)
            || pattern.contains('*') && package.config_map.keys().any(|key| glob_matches(pattern, key));
        faults.when(!matched, &format!("configInterrupts.{pattern}"), "matches no key of configMap");
    }
    for (parent, version) in &package.depends_on {
        let is_it = |parent: &Package| parent.version == *version || version.is_empty() && parent.host.is_some();
        let known = spec.packages.get(parent).is_some_and(is_it);
        faults.when(!known, &format!("dependsOn.{parent}"), format!("no package {parent} has version {version:?}"));
    }
    for (i, variable) in package.env.iter().enumerate() {
        let both = variable.value.as_ref().is_some_and(|v| !v.is_empty()) && variable.value_from.is_some();
        faults.when(both, &format!("env[{i}]"), "has both value and valueFrom");
    }
    faults.under("resources", package.resources.as_ref().and_then(|resources| resources.amounts().err()));
    faults.0
}

fn cycle(spec: &Spec) -> Option<Vec<&str>> {
    // Peel off packages whose parents are all gone. Each one that is left has a parent that is left.
    let mut left: BTreeSet<&String> = spec.packages.keys().collect();
    let parent =
        |name: &String, left: &BTreeSet<&String>| spec.packages[name].depends_on.keys().find(|p| left.contains(p));
    while let Some(free) = left.iter().copied().find(|name| parent(name, &left).is_none()) {
        left.remove(free);
    }
    let mut path = vec![*left.first()?];
    loop {
        let next = parent(path[path.len() - 1], &left)?;
        let seen = path.iter().position(|name| *name == next);
        path.push(next);
        if let Some(start) = seen {
            return Some(path[start..].iter().map(|name| name.as_str()).collect());
        }
    }
}

impl PackageResources {
    /// CPU request and limit, then memory request and limit; `None` if all are zero.
    pub fn amounts(&self) -> Result<Option<[String; 4]>, Fault> {
        const FIELDS: [&str; 4] = ["cpuRequest", "cpuLimit", "memoryRequest", "memoryLimit"];
        let texts = [&self.cpu_request, &self.cpu_limit, &self.memory_request, &self.memory_limit]
            .map(|amount| amount.as_ref().map_or("0".into(), IntOrString::to_string));
        let mut millis = [0; 4];
        for (i, field) in FIELDS.into_iter().enumerate() {
            millis[i] = texts[i].parse::<Quantity>().map_err(|error| Fault::new(field, error.to_string()))?.millis();
            if millis[i] < 0 {
                return Err(Fault::new(field, "must not be negative"));
            }
        }
        if millis == [0; 4] {
            return Ok(None);
        }
        if millis.contains(&0) {
            return Err(Fault::new("", wording::ALL_RESOURCES));
        }
        match [1, 3].into_iter().find(|&limit| millis[limit] < millis[limit - 1]) {
            Some(limit) => Err(Fault::new(FIELDS[limit], format!("is below {}", FIELDS[limit - 1]))),
            None => Ok(Some(texts)),
        }
    }
}

pub(super) fn policy_warnings(policy: &PolicySpec) -> Vec<Fault> {
    let named = policy.compartments.iter().enumerate();
    let named =
        named.filter_map(|(i, compartment)| Some((format!("spec.compartments[{i}]"), compartment.strategy.as_ref()?)));
    let mut warnings = Faults::default();
    for (field, strategy) in [("spec.default".into(), &policy.default.strategy)].into_iter().chain(named) {
        let Some((growth, pace)) = strategy.chosen() else { continue };
        warnings.when(
            pace.failure_threshold.is_some() && pace.safety_limit == 50,
            &format!("{field}.strategy.{}.failureThreshold", <&str>::from(growth)),
            "stops nothing once half of the nodes are done, as safetyLimit is 50; set safetyLimit: 100",
        );
    }
    warnings.0
}

pub(super) fn policy_faults(policy: &PolicySpec) -> Vec<Fault> {
    fn check(faults: &mut Faults, field: &str, budget: &Budget, strategy: Option<&Strategy>) {
        faults.when(
            budget.count.is_some() == budget.percent.is_some(),
            &format!("{field}.budget"),
            wording::ONE_BUDGET,
        );
        let unclear = strategy.is_some_and(|strategy| strategy.choices().count() != 1);
        faults.when(unclear, &format!("{field}.strategy"), wording::ONE_STRATEGY);
    }
    let mut faults = Faults::default();
    check(&mut faults, "spec.default", &policy.default.budget, Some(&policy.default.strategy));
    for (i, compartment) in policy.compartments.iter().enumerate() {
        let field = format!("spec.compartments[{i}]");
        let (name, selector) = (format!("{field}.name"), format!("{field}.selector"));
        let earlier = &policy.compartments[..i];
        check(&mut faults, &field, &compartment.budget, compartment.strategy.as_ref());
        faults.when(compartment.name == DEFAULT_COMPARTMENT, &name, wording::RESERVED_NAME);
        let repeated = earlier.iter().any(|other| other.name == compartment.name);
        faults.when(repeated, &name, format!("{:?} is a duplicate: {}", compartment.name, wording::UNIQUE_NAMES));
        faults.when(
            earlier.iter().any(|other| other.selector == compartment.selector),
            &selector,
            wording::UNIQUE_SELECTORS,
        );
        faults.under(&selector, compartment.selector.fault());
    }
    faults.0
}
