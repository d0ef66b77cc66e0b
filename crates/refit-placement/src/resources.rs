//! What a node has and what a pod asks for, by resource.

use std::collections::BTreeMap;
use std::fmt;

use crate::Quantity;

/// Amounts as the scheduler counts them: `cpu` in millicores, the rest in whole units.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// Those of [`COMMON`], which every check reads, are kept in line.
    common: [i128; 3],
    other: BTreeMap<String, i128>,
}

const COMMON: [&str; 3] = ["cpu", "memory", "pods"];

impl Resources {
    pub(crate) fn rounded_up(amounts: BTreeMap<String, Quantity>) -> Self {
        let mut resources = Self::default();
        let amounts = amounts.into_iter().map(|(name, amount)| (name, amount.millis()));
        for (name, millis) in amounts.filter(|(_, millis)| *millis > 0) {
            let amount = if name == "cpu" { millis } else { (millis + 999) / 1000 };
            match COMMON.iter().position(|common| *common == name) {
                Some(index) => resources.common[index] = amount,
                None => _ = resources.other.insert(name, amount),
            }
        }
        resources
    }

    #[inline]
    pub fn get(&self, name: &str) -> i128 {
        match name {
            "cpu" => self.common[0],
            "memory" => self.common[1],
            "pods" => self.common[2],
            _ => self.other.get(name).copied().unwrap_or(0),
        }
    }

    /// The common resources that are not zero, and every other that has been named.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i128)> {
        let common = COMMON.into_iter().zip(self.common).filter(|(_, amount)| *amount != 0);
        common.chain(self.other.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    /// Adds `more`, `times` times; a negative number takes it away.
    pub fn add(&mut self, more: &Self, times: i128) {
        self.common.iter_mut().zip(more.common).for_each(|(total, amount)| *total += amount * times);
        for (name, amount) in &more.other {
            match self.other.get_mut(name) {
                Some(total) => *total += amount * times,
                None => _ = self.other.insert(name.clone(), amount * times),
            }
        }
    }

    /// An amount of the named resource, as people write it.
    pub fn show(name: &str, amount: i128) -> String {
        let in_bytes = matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
        let mut units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter();
        match units.find(|(bits, _)| in_bytes && amount >= 1 << bits) {
            Some((bits, unit)) => format!("{}{unit}", (amount as f64 / (1_u64 << bits) as f64 * 10.0).ceil() / 10.0),
            None if name == "cpu" => (amount as f64 / 1000.0).to_string(),
            None => amount.to_string(),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.iter().map(|(name, n)| format!("{} {name}", Self::show(name, n))).collect();
        f.write_str(&parts.join(", "))
    }
}
