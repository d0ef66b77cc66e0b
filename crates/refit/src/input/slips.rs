//! What the operator takes without a word, and does otherwise than its author may think.

use refit_api::{DrainAction, DrainRule, Gates, Host, ImageRef, InterruptKind, Package, Spec, is_install_script};
use refit_placement::Fault;
use serde_json::Value;

/// The fields that say which nodes are taken, how many and when.
const BOUNDS: [&str; 9] = [
    "compartments",
    "default",
    "deploymentPolicy",
    "interruptionBudget",
    "nodeAffinity",
    "nodeSelectors",
    "podNonInterruptLabels",
    "schedule",
    "updateConfig",
];

/// Bounds with no value, as a template leaves them. The API server drops them, and the rollout then reaches further.
pub(super) fn unset_bounds(spec: &Value) -> Vec<Fault> {
    let mut unset = Vec::new();
    for (field, value) in BOUNDS.iter().filter_map(|field| Some((field, spec.get(field)?))) {
        find_nulls(value, &format!("spec.{field}"), &mut unset);
    }
    unset
}

fn find_nulls(value: &Value, path: &str, found: &mut Vec<Fault>) {
    /// Keeps long keys over many items from costing their product.
    const LONGEST_PATH: usize = 512;
    match value {
        _ if path.len() > LONGEST_PATH => {}
        Value::Null => found.push(Fault::new(path, "has no value, so it is dropped and limits nothing")),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| find_nulls(item, &format!("{path}[{index}]"), found));
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| find_nulls(value, &format!("{path}.{key}"), found));
        }
        _ => {}
    }
}

pub(super) fn of(spec: &Spec) -> Vec<Fault> {
    let mut slips = Vec::new();
    for (name, package) in &spec.packages {
        slips.extend(of_package(package).into_iter().map(|slip| slip.under(&format!("spec.packages.{name}"))));
    }
    let has_checks = |package: &Package| package.host.as_ref().is_none_or(Host::has_checks);
    if spec.drift.is_some() && !spec.packages.values().any(has_checks) {
        slips.push(Fault::new("spec.drift", "does nothing, as no package has anything to check"));
    }
    let rules = spec.drain_config.as_ref().map_or(&[][..], |config| &config.rules);
    let is_for_all =
        |rule: &DrainRule| [&rule.pod_selector, &rule.namespace_selector].into_iter().flatten().all(|s| s.is_empty());
    if let Some(index) = rules.iter().position(is_for_all) {
        let field = format!("spec.drainConfig.rules[{index}]");
        if index + 1 < rules.len() {
            slips.push(Fault::new(field, "matches every pod, so the rules after it never count"));
        } else if rules[index].action != DrainAction::Evict {
            slips.push(Fault::new(field, "matches every pod, also those of kube-system"));
        }
    }
    let asks_nothing = |gates: &&Gates| gates.prometheus.is_empty() && gates.objects.is_empty();
    if spec.gates.as_ref().filter(asks_nothing).is_some_and(|gates| gates.before_first_batch == Some(true)) {
        slips.push(Fault::new("spec.gates.beforeFirstBatch", "does nothing without prometheus or objects"));
    }
    slips
}

fn of_package(package: &Package) -> Vec<Fault> {
    let Package { image, version, interrupt, .. } = package;
    let mut slips = Vec::new();
    if let Some(tag) = ImageRef::parse(image).tag.filter(|tag| tag != version) {
        slips.push(Fault::new("image", format!("the tag {tag} is dropped: the version, {version}, is the tag")));
    }
    if interrupt.as_ref().is_some_and(|own| own.kind == InterruptKind::Service && own.services.is_empty()) {
        slips.push(Fault::new("interrupt", "names no services, so none is restarted"));
    }
    for key in package.config_map.keys().filter(|key| is_install_script(key)) {
        let cause = "an edit of this will not run on finished nodes, which get only the config stage; \
                     raise version with each edit, or write the package as host";
        slips.push(Fault::new(format!("configMap.{key}"), cause));
    }
    let Some(host) = &package.host else { return slips };
    if package.skip_if_checks_pass == Some(true) && host.apply.is_some() && host.check.is_none() {
        let cause = "an edit of this will not reach nodes whose files and settings match; add a check for what it does";
        slips.push(Fault::new("host.apply", cause));
    }
    for (field, script) in host.scripts() {
        if script.lines().next().is_some_and(|line| line.starts_with("#!") && !line.starts_with("#!/bin/sh")) {
            slips.push(Fault::new(format!("host.{field}"), "is run by /bin/sh, whatever its #! line says"));
        }
    }
    slips
}
