//! The patterns and messages that the API server's rules and `refit lint` have in common.

use std::sync::OnceLock;

use regex_lite::Regex;

pub(super) const COUNT_OR_PERCENT: &str = "set percent or count, not both";
pub(super) const BUDGET_OR_POLICY: &str = "interruptionBudget and deploymentPolicy are mutually exclusive";
pub(super) const ONE_LIMIT: &str = "set maxUnavailable or maxUnavailableValue, not both";
pub(super) const PERCENTAGE_OF_VALUE: &str = "usePercentage needs a maxUnavailableValue from 1 to 100";
pub(super) const NAME_IS_KEY: &str = "a package's name must equal its key";
pub(super) const NAME_LENGTH: &str = "metadata.name must be at most 53 characters, as it is part of annotation keys";
pub(super) const UNSET_LABEL: &str = "a label has no value; write \"\" for an empty one";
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

pub(super) static API_VERSION: Pattern = Pattern::new(
    "^([a-z0-9][-.a-z0-9]*/)?v[a-z0-9]+$",
    "must be a version such as v1, or a group and one, such as apps/v1",
);
pub(super) static OBJECT_NAME: Pattern =
    Pattern::new("^[A-Za-z0-9][-.:_A-Za-z0-9]*$", "must be made of letters, digits and - . : _");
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
pub(super) static QUANTITY: Pattern = Pattern::new(
    "^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
    "is not a quantity such as 500m, 2 or 8Gi",
);
pub(super) static LABEL_KEY: Pattern = Pattern::new(
    "^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$",
    "is not a valid label key",
);
pub(super) static LABEL_VALUE: Pattern =
    Pattern::new("^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$", "is not a valid label value");
pub(super) static LIMIT: Pattern =
    Pattern::new("^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$", "is neither a count nor a percentage from 1% to 100%");
pub(super) static IMAGE: Pattern = Pattern::new(r"^\S+$", "is not an image name");
pub(super) static SHA: Pattern = Pattern::new("^(sha256:[0-9a-f]{64})?$", "is not sha256: and 64 hexadecimal digits");
pub(super) static URL: Pattern = Pattern::new(r"^https?://\S+$", "is not an http or https URL");

pub(super) static FILE_PATH: Pattern = Pattern::new(
    r"^(/([.]{0,2}[^/.\x00-\x1f]|[.]{3})[^/\x00-\x1f]*)+$",
    "is not an absolute path of a file, such as /etc/tuning.conf, with no part that is empty, . or ..",
);
pub(super) static FILE_MODE: Pattern = Pattern::new("^0?[0-7]{3,4}$", "is not an octal mode such as \"0644\"");
pub(super) static SYSCTL_NAME: Pattern =
    Pattern::new("^[a-z0-9_][-a-z0-9_]*([./][-A-Za-z0-9_@:+]+)+$", "is not a setting's name such as vm.swappiness");
pub(super) static SYSCTL_VALUE: Pattern = Pattern::new(r"^[^\x00\n\r]*$", "is not one line");
pub(super) static MODULE: Pattern =
    Pattern::new("^[A-Za-z0-9_][-A-Za-z0-9_]{0,62}$", "is not a module's name such as br_netfilter");

pub(super) static PATTERNS: [&Pattern; 15] = [
    &API_VERSION,
    &OBJECT_NAME,
    &VERSION,
    &DURATION,
    &QUANTITY,
    &LABEL_KEY,
    &LABEL_VALUE,
    &LIMIT,
    &IMAGE,
    &SHA,
    &URL,
    &FILE_PATH,
    &FILE_MODE,
    &SYSCTL_VALUE,
    &MODULE,
];
pub(super) const IMAGE_OR_HOST: &str = "a package needs image and version, or host";
pub(super) const NOT_WITH_HOST: &str = "a host package has no image, containerSHA, configMap or configInterrupts";
pub(super) const NOTHING_TO_CHECK: &str =
    "skipIfChecksPass needs files, sysctl, modules or check, or every node would be skipped";
pub(super) const SHORTEST_PERIOD: &str = "checkEvery must be at least 1s";
pub(super) const RELEASE_NEEDS_TIMEOUT: &str = "onTimeout: Release needs a timeout";
pub(super) const TIMEOUT_NEEDS_WAIT: &str = "only a rule with action Wait takes a timeout";
pub(super) const LEAVE_HAS_NO_ORDER: &str = "a rule with action Leave takes no order";
pub(super) const NAME_OR_SELECTOR: &str = "give either name or labelSelector";
