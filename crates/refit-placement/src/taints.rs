//! Taints and tolerations, with `Gt` and `Lt` whatever the cluster's feature gates say.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::labels::{key_fault, value_fault};

pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    const ALL: [Self; 3] = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|effect| effect.as_str() == text)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: Effect,
    /// Kept so that writing the list back loses nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect, time_added: None }
    }

    pub fn is_hard(&self) -> bool {
        self.effect != Effect::PreferNoSchedule
    }

    /// A node has at most one taint of a key and effect.
    pub fn same_slot(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    pub fn has_integer_value(&self) -> bool {
        decimal(&self.value).is_some()
    }
}

impl std::str::FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not a taint: write key[=value]:Effect");
        let (pair, effect) = text.split_once(':').ok_or_else(wrong)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        match key_fault("key", key).or_else(|| value_fault("value", value)) {
            Some(fault) => Err(fault.cause),
            None => Ok(Self::new(key, value, Effect::parse(effect).ok_or_else(wrong)?)),
        }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

/// Lets work run on nodes with a matching taint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key; empty means any key.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// `Equal` (the default), `Exists`, `Gt` (the taint's value is above `value`) or `Lt`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 16))]
    pub operator: String,
    /// What the taint's value is compared with; an integer for `Gt` and `Lt`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub value: String,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`; empty means any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 16))]
    pub effect: String,
    /// How long a pod stays on a node with the `NoExecute` taint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn of_key(key: &str) -> Self {
        Self { key: key.into(), operator: "Exists".into(), ..Self::default() }
    }

    pub fn of_taint(taint: &Taint) -> Self {
        Self {
            key: taint.key.clone(),
            operator: "Equal".into(),
            value: taint.value.clone(),
            effect: taint.effect.as_str().into(),
            toleration_seconds: None,
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || decimal(&taint.value).zip(decimal(&self.value));
        self.aims_at(&taint.key, taint.effect)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                "Gt" => numbers().is_some_and(|(taint, bound)| taint > bound),
                "Lt" => numbers().is_some_and(|(taint, bound)| taint < bound),
                _ => false,
            }
    }

    /// Whether key and effect match, whatever the values are.
    pub fn aims_at(&self, key: &str, effect: Effect) -> bool {
        (self.effect.is_empty() || self.effect == effect.as_str()) && (self.key.is_empty() || self.key == key)
    }

    pub(crate) fn tolerates_cordon(&self) -> bool {
        self.aims_at(UNSCHEDULABLE_TAINT, Effect::NoSchedule)
            && match self.operator.as_str() {
                "" | "Equal" => self.value.is_empty(),
                operator => operator == "Exists",
            }
    }

    pub fn is_comparison(&self) -> bool {
        matches!(self.operator.as_str(), "Gt" | "Lt")
    }

    /// The same permission on a node with `taints`, in operators that every cluster accepts.
    pub fn portable(&self, taints: &[Taint]) -> Vec<Self> {
        if !self.is_comparison() {
            return vec![self.clone()];
        }
        let covered = taints.iter().filter(|taint| self.tolerates(taint));
        covered.map(|taint| Self { toleration_seconds: self.toleration_seconds, ..Self::of_taint(taint) }).collect()
    }

    pub fn fault(&self) -> Option<Fault> {
        let fault = |field: &str, cause: &str| Some(Fault::new(field, cause));
        let Self { key, operator, value, effect, .. } = self;
        if !effect.is_empty() && Effect::parse(effect).is_none() {
            return fault("effect", "must be NoSchedule, PreferNoSchedule, NoExecute or empty");
        }
        if self.toleration_seconds.is_some() && effect != "NoExecute" {
            return fault("tolerationSeconds", "needs effect NoExecute");
        }
        let of_value = match operator.as_str() {
            "Exists" if value.is_empty() => None,
            "Exists" => fault("value", "must be empty with operator Exists"),
            _ if key.is_empty() => fault("operator", "must be Exists when the key is empty"),
            "" | "Equal" => value_fault("value", value),
            "Gt" | "Lt" if decimal(value).is_some() => None,
            "Gt" | "Lt" => fault("value", &format!("{operator} needs an integer such as 950, not {value:?}")),
            _ => fault("operator", &format!("{operator:?} is not one of Equal, Exists, Gt, Lt")),
        };
        of_value.or_else(|| key_fault("key", key).filter(|_| !key.is_empty()))
    }
}

/// Tolerations accept only the canonical spelling of an integer: no `+5`, `007` or `-0`.
fn decimal(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}
