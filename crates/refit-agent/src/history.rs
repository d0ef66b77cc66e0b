//! The versions of a package that this host has had.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::files;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    #[serde(rename = "current-version")]
    current: String,
    #[serde(default)]
    history: Vec<serde_json::Value>,
}

pub struct History {
    path: PathBuf,
    stored: Stored,
}

impl History {
    pub fn open(path: PathBuf) -> Result<Self> {
        let stored = match fs::read(&path).map(|bytes| serde_json::from_slice(&bytes)) {
            Ok(Ok(stored)) => stored,
            Ok(Err(error)) => {
                eprintln!("warning: {} is corrupt ({error}); keeping it as .backup", path.display());
                fs::rename(&path, path.with_added_extension("backup"))?;
                Stored::default()
            }
            Err(_) => Stored { current: "unknown".into(), history: Vec::new() },
        };
        Ok(Self { path, stored })
    }

    pub fn current(&self) -> &str {
        &self.stored.current
    }

    /// Whether `version` was here once, and another has come since.
    pub fn has_replaced(&self, version: &str) -> bool {
        ![version, "uninstalled"].contains(&self.current())
            && self.stored.history.iter().any(|e| e["version"] == version)
    }

    pub fn record(mut self, version: &str) -> Result<()> {
        self.stored.current = version.into();
        self.stored.history.insert(0, serde_json::json!({"version": version, "time": crate::process::now()}));
        files::write(&self.path, &serde_json::to_string(&self.stored)?)
    }
}
