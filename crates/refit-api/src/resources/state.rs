//! A node's state annotation: how far each package has come.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use crate::agent::Mode;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumIter, EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    Apply,
    Upgrade,
    Config,
    Interrupt,
    PostInterrupt,
    Uninstall,
    UninstallInterrupt,
}

impl Stage {
    /// The agent's mode; the two interrupt stages run no steps.
    pub fn mode(self) -> Option<Mode> {
        match self {
            Self::Apply => Some(Mode::Apply),
            Self::Upgrade => Some(Mode::Upgrade),
            Self::Config => Some(Mode::Config),
            Self::PostInterrupt => Some(Mode::PostInterrupt),
            Self::Uninstall => Some(Mode::Uninstall),
            Self::Interrupt | Self::UninstallInterrupt => None,
        }
    }

    pub fn is_interrupt(self) -> bool {
        self.mode().is_none()
    }

    pub fn is_uninstall(self) -> bool {
        matches!(self, Self::Uninstall | Self::UninstallInterrupt)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumIter, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Complete,
    InProgress,
    Skipped,
    Erroring,
    Unknown,
}

/// One version of one package on one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub image: String,
    #[serde(rename = "containerSHA", default, skip_serializing_if = "String::is_empty")]
    pub container_sha: String,
    pub stage: Stage,
    pub state: State,
    #[serde(default, skip_serializing_if = "super::fields::is_default")]
    pub restarts: u32,
    /// The package's own interrupt has yet to run.
    #[serde(default, skip_serializing_if = "super::fields::is_default")]
    pub interrupt_pending: bool,
}

/// Entries by `name|version`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct NodeState(pub BTreeMap<String, Entry>);

impl NodeState {
    pub fn parse(annotation: &str) -> Result<Self, serde_json::Error> {
        serde_json::from_str::<Option<Self>>(annotation).map(Option::unwrap_or_default)
    }

    pub fn to_annotation(&self) -> String {
        serde_json::to_string(self).expect("node state is plain data")
    }

    pub fn key(name: &str, version: &str) -> String {
        [name, "|", version].concat()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values()
    }

    pub fn insert(&mut self, entry: Entry) {
        self.0.insert(Self::key(&entry.name, &entry.version), entry);
    }
}
