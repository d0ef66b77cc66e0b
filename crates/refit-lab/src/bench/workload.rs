//! The usual rollout: a package with a file, one that depends on it and reboots, and one more.

use refit_lab::objects::{package, skyhook};
use serde_json::{Value, json};

pub const NAMES: [&str; 3] = ["tuning", "driver", "tools"];

/// How the packages are written.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Packages {
    Image,
    Host,
}

impl Packages {
    pub fn rollout(self) -> Value {
        let [tuning, mut driver, tools] = match self {
            Self::Image => [
                package(json!({"name": "tuning", "configMap": {"sysctl.conf": "vm.swappiness=10"}})),
                package(json!({"name": "driver"})),
                package(json!({"name": "tools"})),
            ],
            Self::Host => [
                json!({"files": [{"path": "/etc/tuning.conf", "content": "vm.swappiness=10"}]}),
                json!({"apply": "touch /etc/driver", "check": "test -e /etc/driver"}),
                json!({"apply": "touch /etc/tools", "check": "test -e /etc/tools"}),
            ]
            .map(|host| json!({"version": "1.0.0", "host": host})),
        };
        driver["dependsOn"] = json!({"tuning": "1.0.0"});
        driver["interrupt"] = json!({"type": "reboot"});
        let packages = json!({"tuning": tuning, "driver": driver, "tools": tools});
        skyhook("bench", json!({"interruptionBudget": {"percent": 10}, "packages": packages}))
    }
}
