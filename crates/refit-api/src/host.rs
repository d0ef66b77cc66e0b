//! A package that is written in the manifest. Field comments become the CRD's and the manual's descriptions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "resources", derive(schemars::JsonSchema))]
pub struct Host {
    /// Each is replaced at once. What it replaced comes back when it leaves the list, or on uninstall.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "resources", schemars(length(max = 256)))]
    pub files: Vec<HostFile>,
    /// Kernel settings by name, set now and at each boot.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "resources", schemars(extend("maxProperties" = 256)))]
    pub sysctl: BTreeMap<String, String>,
    /// Kernel modules, loaded now and at each boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "resources", schemars(length(max = 256)))]
    pub modules: Vec<String>,
    /// A script for `sh -e`, run after the above. It may run more than once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apply: Option<String>,
    /// A script that exits with 0 if the node is as it should be. It must change nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// A script that runs on uninstall, once the files and settings are back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "resources", derive(schemars::JsonSchema))]
pub struct HostFile {
    /// An absolute path. Missing folders are made.
    #[cfg_attr(feature = "resources", schemars(length(max = 1024)))]
    pub path: String,
    /// The file's whole text.
    pub content: String,
    /// In octal and in quotes, such as `"0644"`. Default: the mode that the file has, else 0644.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

impl Host {
    /// Whether a check could tell a node that has this from one that has not.
    pub fn has_checks(&self) -> bool {
        self.has_settings() || self.check.is_some()
    }

    /// Whether an uninstall takes anything back, or there is nothing to take back.
    pub fn is_reversible(&self) -> bool {
        self.has_settings() || !self.lacks_undo()
    }

    /// Whether an uninstall leaves what its `apply` script has done.
    pub fn lacks_undo(&self) -> bool {
        self.apply.is_some() && self.undo.is_none()
    }

    fn has_settings(&self) -> bool {
        !self.files.is_empty() || !self.sysctl.is_empty() || !self.modules.is_empty()
    }

    /// Each with the name of its field.
    pub fn scripts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let scripts = [("apply", &self.apply), ("check", &self.check), ("undo", &self.undo)];
        scripts.into_iter().filter_map(|(field, script)| Some((field, script.as_deref()?)))
    }
}

/// A setting's file. As in sysctl.d(5), a name whose first separator is a dot has its dots and slashes swapped.
pub fn sysctl_path(name: &str) -> String {
    let is_dotted = name.chars().find(|c| matches!(c, '.' | '/')) == Some('.');
    let swapped = name.chars().map(|c| match c {
        '.' if is_dotted => '/',
        '/' if is_dotted => '.',
        other => other,
    });
    format!("/proc/sys/{}", swapped.collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_setting_has_one_file_however_it_is_spelt() {
        for name in ["net.ipv4.conf.eth0/7.forwarding", "net/ipv4/conf/eth0.7/forwarding"] {
            assert_eq!(super::sysctl_path(name), "/proc/sys/net/ipv4/conf/eth0.7/forwarding");
        }
    }
}
