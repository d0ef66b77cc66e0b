//! The patterns, bounds and CEL rules that stand in for a webhook.

use serde_json::{Value, json};

use super::LONGEST_ROLLOUT_NAME;
use super::wording::*;
use super::{Flavor, UNVERSIONED};

/// Follows a dotted path, in which `*` is any item of a list or a map.
fn at<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').filter(|step| !step.is_empty()).fold(schema, |schema, step| {
        let pointer = match step {
            "*" if schema["type"] == "array" => "/items".into(),
            "*" => "/additionalProperties".into(),
            field => format!("/properties/{field}"),
        };
        schema.pointer_mut(&pointer).unwrap_or_else(|| panic!("the schema has no {path}"))
    })
}

fn rule(schema: &mut Value, path: &str, rule: &str, message: &str) {
    let rules = &mut at(schema, path)["x-kubernetes-validations"];
    let rule = json!({"rule": rule.split_whitespace().collect::<Vec<_>>().join(" "), "message": message});
    *rules = rules.as_array().into_iter().flatten().cloned().chain([rule]).collect();
}

fn pattern(schema: &mut Value, path: &str, pattern: &Pattern) {
    at(schema, path)["pattern"] = pattern.regex.into();
}

fn keys_match(schema: &mut Value, path: &str, pattern: &Pattern) {
    rule(schema, path, &format!("self.all(key, key.matches('{}'))", pattern.regex), pattern.expected);
}

fn constrain_requirement(test: &mut Value, operators: &[&str]) {
    at(test, "operator")["enum"] = json!(operators);
    pattern(test, "key", &LABEL_KEY);
    pattern(test, "values.*", &LABEL_VALUE);
    let counted = "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0
        : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)";
    rule(test, "", counted, "In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one");
}

const SET_OPERATORS: [&str; 4] = ["In", "NotIn", "Exists", "DoesNotExist"];

fn constrain_selector(selector: &mut Value) {
    at(selector, "matchLabels")["maxProperties"] = 128.into();
    at(selector, "matchExpressions")["maxItems"] = 128.into();
    keys_match(selector, "matchLabels", &LABEL_KEY);
    pattern(selector, "matchLabels.*", &LABEL_VALUE);
    // The server would drop a label whose value a template has left out, and the selector would match more.
    at(selector, "matchLabels.*")["nullable"] = true.into();
    rule(selector, "matchLabels", "self.all(key, type(self[key]) == string)", UNSET_LABEL);
    constrain_requirement(at(selector, "matchExpressions.*"), &SET_OPERATORS);
}

fn constrain_affinity(affinity: &mut Value) {
    let required = "requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    for (list, term) in [(required, "*"), ("preferredDuringSchedulingIgnoredDuringExecution", "*.preference")] {
        at(affinity, list)["maxItems"] = 256.into();
        let term = at(at(affinity, list), term);
        at(term, "matchExpressions")["maxItems"] = 64.into();
        let test = at(term, "matchExpressions.*");
        constrain_requirement(test, &[&SET_OPERATORS[..], &["Gt", "Lt"]].concat());
        at(test, "values.*")["maxLength"] = 63.into();
        let integer = "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) != 1
            || self.values[0].matches('^[0-9]+$')";
        rule(test, "", integer, "Gt and Lt take an integer");
        at(term, "matchFields.*.key")["enum"] = json!(["metadata.name"]);
        at(term, "matchFields.*.operator")["enum"] = json!(["In", "NotIn"]);
        at(term, "matchFields.*.values")["maxItems"] = 1.into();
    }
}

fn constrain_toleration(toleration: &mut Value) {
    at(toleration, "operator")["enum"] = json!(["", "Equal", "Exists", "Gt", "Lt"]);
    at(toleration, "effect")["enum"] = json!(["", "NoSchedule", "PreferNoSchedule", "NoExecute"]);
    let exists = "has(self.operator) && self.operator == 'Exists'";
    let integer = "!has(self.operator) || !(self.operator in ['Gt', 'Lt'])
        || has(self.value) && self.value.matches('^(0|-?[1-9][0-9]{0,18})$')";
    rule(toleration, "", integer, "Gt and Lt need an integer value such as 950");
    let valued = format!("!({exists}) || !has(self.value) || self.value == ''");
    rule(toleration, "", &valued, "value must be empty with operator Exists");
    let keyed = format!("has(self.key) && self.key != '' || {exists}");
    rule(toleration, "", &keyed, "operator must be Exists when the key is empty");
    let timed = "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'";
    rule(toleration, "", timed, "tolerationSeconds needs effect NoExecute");
}

fn env_source() -> Value {
    let source = |required: &[&str], texts: &[&str], optional: bool| {
        let texts = required.iter().chain(texts).map(|field| (*field, json!({"type": "string"})));
        let flag = optional.then(|| ("optional", json!({"type": "boolean"})));
        json!({"type": "object", "required": required, "properties": texts.chain(flag).collect::<Value>()})
    };
    let mut resource = source(&["resource"], &["containerName"], false);
    resource["properties"]["divisor"] = json!({"x-kubernetes-int-or-string": true});
    json!({
        "configMapKeyRef": source(&["key"], &["name"], true),
        "secretKeyRef": source(&["key"], &["name"], true),
        "fieldRef": source(&["fieldPath"], &["apiVersion"], false),
        "fileKeyRef": source(&["key", "path", "volumeName"], &[], true),
        "resourceFieldRef": resource,
    })
}

fn constrain_packages(packages: &mut Value, flavor: Flavor) {
    keys_match(packages, "", &PACKAGE_NAME);
    rule(packages, "", "self.all(p, !has(self[p].name) || self[p].name in ['', p])", NAME_IS_KEY);
    rule(packages, "", "self.all(p, !has(self[p].version) || size(p) + size(self[p].version) < 63)", LABEL_LENGTH);
    let parents = "self.all(p, !has(self[p].dependsOn)
        || self[p].dependsOn.all(d, d in self && (has(self[d].version) && self[d].version == self[p].dependsOn[d]
            || has(self[d].host) && self[p].dependsOn[d] in ['', '0.0.0'])))";
    rule(packages, "", parents, "dependsOn must name a package of this spec, with its exact version");

    let package = at(packages, "*");
    at(package, "dependsOn.*")["maxLength"] = 60.into();
    pattern(package, "version", &VERSION);
    constrain_host(package);
    pattern(package, "image", &IMAGE);
    keys_match(package, "configMap", &FILE_NAME);
    let watched = "!has(self.configInterrupts)
        || self.configInterrupts.all(key, has(self.configMap) && (key in self.configMap || key.contains('*')))";
    rule(package, "", watched, "each key of configInterrupts must be a key of configMap, or a glob with *");
    rule(package, "uninstall", "self.enabled || !self.apply", APPLY_NEEDS_ENABLED);
    let source = at(package, "env.*.valueFrom");
    *source = json!({"type": "object", "description": source["description"], "properties": env_source()});
    let set = ["cpuRequest", "cpuLimit", "memoryRequest", "memoryLimit"].map(|field| {
        let amount = at(at(package, "resources"), field);
        (amount["pattern"], amount["minimum"]) = (QUANTITY.regex.into(), 0.into());
        format!("(has(self.{field}) && self.{field} != 0 && self.{field} != '0')")
    });
    rule(package, "resources", &format!("{} || !({})", set.join(" && "), set.join(" || ")), ALL_RESOURCES);
    if !flavor.drops_image_tags() {
        rule(package, "image", "!self.contains('@')", INLINE_DIGEST);
        rule(package, "image", "!self.matches('^[^@]*:[^/@]*(@|$)')", INLINE_TAG);
        pattern(package, "containerSHA", &SHA);
    }
}

fn constrain_host(package: &mut Value) {
    // A default would hide that an image package lacks its version.
    at(package, "version").as_object_mut().map(|version| version.remove("default"));
    rule(package, "", "has(self.host) || has(self.image) && has(self.version)", IMAGE_OR_HOST);
    let of_images = "has(self.image) || has(self.containerSHA) || has(self.configMap) && size(self.configMap) > 0";
    rule(package, "", &format!("!has(self.host) || !({of_images})"), NOT_WITH_HOST);
    let host = at(package, "host");
    pattern(host, "files.*.path", &FILE_PATH);
    pattern(host, "files.*.mode", &FILE_MODE);
    pattern(host, "sysctl.*", &SYSCTL_VALUE);
    pattern(host, "modules.*", &MODULE);
}

fn constrain_drain(drain: &mut Value) {
    rule(drain, "", "!has(self.onTimeout) || self.onTimeout != 'Release' || has(self.timeout)", RELEASE_NEEDS_TIMEOUT);
    rule(drain, "rules.*", "!has(self.timeout) || self.action == 'Wait'", TIMEOUT_NEEDS_WAIT);
    rule(drain, "rules.*", "!has(self.order) || self.action != 'Leave'", LEAVE_HAS_NO_ORDER);
    for selector in ["rules.*.podSelector", "rules.*.namespaceSelector"] {
        constrain_selector(at(drain, selector));
        // A template that has left out every label would make a rule for every pod.
        at(at(drain, selector), "matchLabels")["minProperties"] = 1.into();
    }
}

fn constrain_gates(gates: &mut Value) {
    pattern(gates, "prometheus.*.url", &URL);
    let gate = at(gates, "objects.*");
    rule(gate, "", "has(self.name) != has(self.labelSelector)", NAME_OR_SELECTOR);
    pattern(gate, "apiVersion", &API_VERSION);
    pattern(gate, "namespace", &OBJECT_NAME);
    pattern(gate, "name", &OBJECT_NAME);
    constrain_selector(at(gate, "labelSelector"));
}

/// Guards packages that can be uninstalled against edits that would strand them on the nodes.
fn constrain_updates(root: &mut Value) {
    let (old, new) = ("oldSelf.spec.packages[p]", "self.spec.packages[p]");
    let kept = "has(self.spec) && has(self.spec.packages) && p in self.spec.packages";
    let installed = format!(
        "has(oldSelf.status) && has(oldSelf.status.installedPackages)
        && (has({old}.version) ? p + '|' + {old}.version : p + '|{UNVERSIONED}') in oldSelf.status.installedPackages"
    );
    let versioned = format!("has({old}.version) && has({new}.version)");
    let mut forbid = |edit: &str, message: &str| {
        let guarded = format!(
            "!has(oldSelf.spec) || !has(oldSelf.spec.packages)
            || !oldSelf.spec.packages.exists(p, has({old}.uninstall) && {old}.uninstall.enabled && {edit})"
        );
        rule(root, "", &guarded, message);
    };
    let advice = "set uninstall.apply=true first, and wait until it has left all nodes";
    forbid(
        &format!("!({kept}) && {installed}"),
        &format!("a package with uninstall.enabled=true cannot be removed: {advice}"),
    );
    let parts = |package: &str| format!("[({package}.version.find('[0-9.]+') + '.0.0').split('.')]");
    let lower = format!(
        "{}.exists(a, {}.exists(b, int(a[0]) != int(b[0]) ? int(a[0]) < int(b[0])
        : int(a[1]) != int(b[1]) ? int(a[1]) < int(b[1]) : int(a[2]) != int(b[2]) ? int(a[2]) < int(b[2])
        : {new}.version.contains('-') && (!{old}.version.contains('-')
            || size({new}.version) <= size({old}.version) && {new}.version < {old}.version)))",
        parts(new),
        parts(old)
    );
    // After a rollback the nodes have the lower version already, and the spec may follow them.
    let is_restored = format!(
        "has(oldSelf.status) && has(oldSelf.status.rollback) && has(oldSelf.status.rollback.packages)
        && (p + '|' + {new}.version) in oldSelf.status.rollback.packages"
    );
    forbid(
        &format!("{kept} && {versioned} && (!{old}.uninstall.apply || {installed}) && {lower} && !({is_restored})"),
        &format!("a package with uninstall.enabled=true cannot be downgraded: {advice}"),
    );
    forbid(
        &format!(
            "{kept} && {versioned} && {old}.uninstall.apply && {installed} && {new}.version != {old}.version
            && has({new}.uninstall) && {new}.uninstall.apply"
        ),
        "a package's version cannot change while it is being uninstalled",
    );
}

pub(super) fn constrain_rollout(mut root: Value, flavor: Flavor) -> Value {
    at(&mut root, "status.completeNodes")["default"] = "0/0".into();
    // Flux and Helm take an object with no status for ready.
    at(&mut root, "status")["default"] = json!({"observedGeneration": 0});
    rule(&mut root, "", &format!("size(self.metadata.name) <= {LONGEST_ROLLOUT_NAME}"), NAME_LENGTH);
    constrain_updates(&mut root);

    let spec = at(&mut root, "spec");
    constrain_selector(at(spec, "nodeSelectors"));
    constrain_selector(at(spec, "podNonInterruptLabels"));
    constrain_affinity(at(spec, "nodeAffinity"));
    constrain_toleration(at(spec, "additionalTolerations.*"));
    constrain_packages(at(spec, "packages"), flavor);
    rule(spec, "interruptionBudget", "!has(self.percent) || !has(self.count)", COUNT_OR_PERCENT);
    let one_source = "!has(self.deploymentPolicy) || self.deploymentPolicy == '' || !has(self.interruptionBudget)
        || !has(self.interruptionBudget.percent) && !has(self.interruptionBudget.count)";
    rule(spec, "", one_source, BUDGET_OR_POLICY);
    rule(spec, "updateConfig", "!has(self.maxUnavailable) || !has(self.maxUnavailableValue)", ONE_LIMIT);
    let percentage = "!has(self.usePercentage) || !self.usePercentage
        || has(self.maxUnavailableValue) && self.maxUnavailableValue <= 100";
    rule(spec, "updateConfig", percentage, PERCENTAGE_OF_VALUE);
    pattern(spec, "updateConfig.maxUnavailable", &LIMIT);
    at(spec, "updateConfig.maxUnavailable")["minimum"] = 1.into();
    pattern(spec, "updateConfig.failureDomain", &LABEL_KEY);
    pattern(spec, "updateConfig.keepTogether", &LABEL_KEY);
    constrain_drain(at(spec, "drainConfig"));
    constrain_gates(at(spec, "gates"));
    rule(spec, "drift", "duration(self.checkEvery) >= duration('1s')", SHORTEST_PERIOD);
    pattern(spec, "verify.allocatable.*", &LABEL_KEY);
    root
}

pub(super) fn constrain_policy(mut root: Value) -> Value {
    root["required"] = json!(["spec"]);
    let spec = at(&mut root, "spec");
    for compartment in ["default", "compartments.*"] {
        let compartment = at(spec, compartment);
        rule(compartment, "budget", "has(self.percent) != has(self.count)", ONE_BUDGET);
        let one = "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)";
        rule(compartment, "strategy", one, ONE_STRATEGY);
    }
    constrain_selector(at(spec, "compartments.*.selector"));
    rule(spec, "compartments.*.name", "self != '__default__'", RESERVED_NAME);
    rule(spec, "compartments", "self.all(a, self.exists_one(b, a.name == b.name))", UNIQUE_NAMES);
    rule(spec, "compartments", "self.all(a, self.exists_one(b, a.selector == b.selector))", UNIQUE_SELECTORS);
    root
}
