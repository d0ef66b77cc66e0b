//! The CRDs: schemas generated from the types, with the patterns and CEL rules that stand in for a webhook.

use std::sync::OnceLock;

use regex_lite::Regex;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Flavor, PolicySpec, Spec, Status};

pub(super) const COUNT_OR_PERCENT: &str = "set percent or count, not both";
pub(super) const BUDGET_OR_POLICY: &str = "interruptionBudget and deploymentPolicy are mutually exclusive";
pub(super) const ONE_LIMIT: &str = "set maxUnavailable or maxUnavailableValue, not both";
pub(super) const PERCENTAGE_OF_VALUE: &str = "usePercentage needs a maxUnavailableValue from 1 to 100";
pub(super) const NAME_IS_KEY: &str = "a package's name must equal its key";
pub(super) const NAME_LENGTH: &str = "metadata.name must be at most 53 characters, as it is part of annotation keys";
pub(super) const LABEL_LENGTH: &str = "<package>-<version> must be at most 63 characters, as it is a label value";
pub(super) const INLINE_TAG: &str = "image contains an inline tag; version is the tag";
pub(super) const INLINE_DIGEST: &str = "image contains an inline digest; use containerSHA";
pub(super) const APPLY_NEEDS_ENABLED: &str = "uninstall.apply requires uninstall.enabled";
pub(super) const ALL_RESOURCES: &str = "set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit, or none";
pub(super) const ONE_BUDGET: &str = "set exactly one of percent and count";
pub(super) const ONE_STRATEGY: &str = "set exactly one of fixed, linear and exponential";
pub(super) const RESERVED_NAME: &str = "the compartment name __default__ is reserved";
pub(super) const UNIQUE_NAMES: &str = "compartment names must be unique";
pub(super) const UNIQUE_SELECTORS: &str = "two compartments have identical selectors";

/// A regular expression, and what to say when a text misses it.
pub(super) struct Pattern {
    pub regex: &'static str,
    pub expected: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    const fn new(regex: &'static str, expected: &'static str) -> Self {
        Self { regex, expected, compiled: OnceLock::new() }
    }

    pub fn matches(&self, text: &str) -> bool {
        self.compiled.get_or_init(|| Regex::new(self.regex).expect("patterns are constants")).is_match(text)
    }
}

pub(super) static PACKAGE_NAME: Pattern = Pattern::new(
    "^[a-z][-a-z0-9]{0,41}[a-z]$",
    "a package name has 2 to 43 lower-case letters, digits and dashes, and begins and ends with a letter",
);
pub(super) static FILE_NAME: Pattern = Pattern::new(
    "^[.]?[-_a-zA-Z0-9][-._a-zA-Z0-9]{0,251}$",
    "a configMap key is a file name of letters, digits, dashes, dots and underscores",
);
pub(super) static VERSION: Pattern = Pattern::new(
    "^v?(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)([.](0|[1-9][0-9]*)(-[-.0-9A-Za-z]*[0-9A-Za-z])?)?)?$",
    "is not a version such as 1.2.3, v1.2 or 2.0.0-rc.1 (build metadata cannot be an image tag)",
);
pub(super) static DURATION: Pattern = Pattern::new(
    "^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$",
    "is not a duration such as 45s, 30m or 1h30m",
);
static QUANTITY: Pattern = Pattern::new(
    "^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
    "is not a quantity such as 500m, 2 or 8Gi",
);
static LABEL_KEY: Pattern = Pattern::new(
    "^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$",
    "is not a valid label key",
);
static LABEL_VALUE: Pattern =
    Pattern::new("^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$", "is not a valid label value");
static LIMIT: Pattern =
    Pattern::new("^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$", "is neither a count nor a percentage from 1% to 100%");
static IMAGE: Pattern = Pattern::new(r"^\S+$", "is not an image name");
static SHA: Pattern = Pattern::new("^(sha256:[0-9a-f]{64})?$", "is not sha256: and 64 hexadecimal digits");
static URL: Pattern = Pattern::new(r"^https?://\S+$", "is not an http or https URL");

pub(super) static PATTERNS: [&Pattern; 9] =
    [&VERSION, &DURATION, &QUANTITY, &LABEL_KEY, &LABEL_VALUE, &LIMIT, &IMAGE, &SHA, &URL];

/// One of the four custom resources.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Rollout(Flavor),
    Policy(Flavor),
}

impl Kind {
    pub const ALL: [Self; 4] = [
        Self::Rollout(Flavor::Skyhook),
        Self::Policy(Flavor::Skyhook),
        Self::Rollout(Flavor::NodeWright),
        Self::Policy(Flavor::NodeWright),
    ];

    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == kind && known.flavor().api_version() == api_version)
    }

    pub fn flavor(self) -> Flavor {
        let (Self::Rollout(flavor) | Self::Policy(flavor)) = self;
        flavor
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rollout(flavor) => flavor.kind(),
            Self::Policy(_) => "DeploymentPolicy",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Rollout(flavor) => flavor.plural(),
            Self::Policy(_) => "deploymentpolicies",
        }
    }

    /// The OpenAPI schema of the whole object.
    pub fn schema(self) -> &'static Value {
        static SCHEMAS: [OnceLock<Value>; 4] = [const { OnceLock::new() }; 4];
        let index = Self::ALL.iter().position(|kind| *kind == self).expect("ALL lists every kind");
        SCHEMAS[index].get_or_init(|| match self {
            Self::Rollout(flavor) => rollout_schema(flavor),
            Self::Policy(_) => policy_schema(),
        })
    }

    fn crd(self) -> Value {
        let mut version =
            json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": self.schema()}});
        if let Self::Rollout(_) = self {
            let columns = [
                ("Status", "string", ".status.status"),
                ("Priority", "integer", ".spec.priority"),
                ("Age", "date", ".metadata.creationTimestamp"),
                ("Nodes In-Progress", "integer", ".status.nodesInProgress"),
                ("Complete Nodes", "string", ".status.completeNodes"),
                ("Packages", "string", ".status.packageList"),
                ("Policy", "string", ".spec.deploymentPolicy"),
            ];
            version["subresources"] = json!({"status": {}});
            version["additionalPrinterColumns"] = columns
                .iter()
                .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
                .collect();
        }
        let (group, kind, plural) = (self.flavor().group(), self.name(), self.plural());
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": {"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": kind.to_lowercase()},
                "versions": [version],
            },
        })
    }
}

pub fn crds() -> Vec<Value> {
    Kind::ALL.into_iter().map(Kind::crd).collect()
}

fn generate<T: schemars::JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Nothing is nullable, so that the API server drops a null as if the field were left out.
fn make_structural(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(mut choices)) = keywords.remove("anyOf")
        && let Value::Object(first) = choices.swap_remove(0)
    {
        first.into_iter().for_each(|(keyword, value)| _ = keywords.entry(keyword).or_insert(value));
    }
    keywords.retain(|keyword, value| !matches!(keyword.as_str(), "$schema" | "title" | "nullable") && !value.is_null());
    if let Some(Value::Array(names)) = keywords.get_mut("enum") {
        names.retain(|name| !name.is_null());
    }
    if keywords.get("type").is_some_and(|kind| kind == "integer") {
        let narrow = keywords.insert("format".into(), "int64".into()).is_some_and(|old| old == "uint32");
        if narrow {
            keywords.entry("maximum").or_insert(i32::MAX.into());
        }
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}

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

fn object(spec: Value) -> Value {
    json!({"type": "object", "description": spec["description"], "properties": {
        "apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}, "spec": spec,
    }})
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
    rule(packages, "", "self.all(p, size(p) + size(self[p].version) < 63)", LABEL_LENGTH);
    let parents = "self.all(p, !has(self[p].dependsOn)
        || self[p].dependsOn.all(d, d in self && self[d].version == self[p].dependsOn[d]))";
    rule(packages, "", parents, "dependsOn must name a package of this spec, with its exact version");

    let package = at(packages, "*");
    at(package, "dependsOn.*")["maxLength"] = 60.into();
    pattern(package, "version", &VERSION);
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

/// Guards packages that can be uninstalled against edits that would strand them on the nodes.
fn constrain_updates(root: &mut Value) {
    let (old, new) = ("oldSelf.spec.packages[p]", "self.spec.packages[p]");
    let kept = "has(self.spec) && has(self.spec.packages) && p in self.spec.packages";
    let installed = format!(
        "has(oldSelf.status) && has(oldSelf.status.installedPackages)
        && (p + '|' + {old}.version) in oldSelf.status.installedPackages"
    );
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
    forbid(
        &format!("{kept} && (!{old}.uninstall.apply || {installed}) && {lower}"),
        &format!("a package with uninstall.enabled=true cannot be downgraded: {advice}"),
    );
    forbid(
        &format!(
            "{kept} && {old}.uninstall.apply && {installed} && {new}.version != {old}.version
            && has({new}.uninstall) && {new}.uninstall.apply"
        ),
        "a package's version cannot change while it is being uninstalled",
    );
}

fn rollout_schema(flavor: Flavor) -> Value {
    let mut root = object(generate::<Spec>());
    root["properties"]["status"] = generate::<Status>();
    at(&mut root, "status.completeNodes")["default"] = "0/0".into();
    rule(&mut root, "", "size(self.metadata.name) <= 53", NAME_LENGTH);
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
    pattern(spec, "gates.prometheus.*.url", &URL);
    root
}

fn policy_schema() -> Value {
    let mut root = object(generate::<PolicySpec>());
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
