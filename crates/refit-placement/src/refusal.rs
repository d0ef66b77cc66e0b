//! Why a node does not take a pod.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Cordoned,
    Taint(String),
    NodeAffinity,
    HostPort(i32),
    TooManyPods,
    Resource(String),
    UnusableClaim(String),
    VolumeAffinity,
    VolumeZone,
    SpreadLabel(String),
    Spread(String),
    PodAffinity,
    PodAntiAffinity,
    OthersAntiAffinity,
    /// The CSI driver that cannot attach another volume.
    AttachLimit(String),
    Devices,
    /// The node label of which the job's nodes must share a value.
    JobTopology(String),
}

impl Refusal {
    /// The verb for one node and for several, and what follows it.
    fn words(&self) -> (&'static str, &'static str, String) {
        let lack = |what: &str| ("lacks", "lack", what.to_owned());
        let conflict = |what: &str| ("conflicts", "conflict", format!("with {what}"));
        match self {
            Self::Cordoned => ("is", "are", "cordoned".into()),
            Self::Taint(taint) => ("has", "have", format!("the untolerated taint {taint}")),
            Self::NodeAffinity => ("does", "do", "not match its node selector or affinity".into()),
            Self::HostPort(port) => ("has", "have", format!("host port {port} in use")),
            Self::TooManyPods => ("has", "have", "too many pods".into()),
            Self::Resource(name) => lack(name),
            Self::UnusableClaim(claim) => lack(&format!("the volume of claim {claim}")),
            Self::VolumeAffinity => conflict("its volume's node affinity"),
            Self::VolumeZone => conflict("its volume's zone"),
            Self::SpreadLabel(key) => lack(&format!("the topology spread label {key}")),
            Self::Spread(key) => conflict(&format!("its topology spread over {key}")),
            Self::PodAffinity => ("does", "do", "not meet its pod affinity".into()),
            Self::PodAntiAffinity => conflict("its pod anti-affinity"),
            Self::OthersAntiAffinity => conflict("another pod's anti-affinity"),
            Self::AttachLimit(driver) => ("is", "are", format!("at the attach limit of {driver}")),
            Self::Devices => lack("the devices that it claims"),
            Self::JobTopology(key) => ("is", "are", format!("in another {key} than the rest of its job")),
        }
    }
}

/// Refusals totalled over a cluster. As in the scheduler, a node counts under the first filter
/// that it fails, and there under every resource that it lacks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Refusals {
    pub nodes: usize,
    pub counts: BTreeMap<Refusal, usize>,
}

impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        let mut counts: Vec<_> = self.counts.iter().collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        write!(f, "0/{} nodes fit", self.nodes)?;
        for (i, (refusal, count)) in counts.iter().take(SHOWN).enumerate() {
            let (one, many, rest) = refusal.words();
            write!(f, "{} {count} {} {rest}", if i == 0 { ":" } else { "," }, if **count == 1 { one } else { many })?;
        }
        match counts.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, ", and {more} more causes"),
        }
    }
}
