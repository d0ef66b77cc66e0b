//! Exact resource quantities.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An amount in thousandths, rounded away from zero as the API server stores it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

/// Kubernetes caps a quantity at the largest 64-bit integer.
const LARGEST: i128 = i64::MAX as i128 * 1000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 500m, 2 or 8Gi")]
pub struct QuantityError(String);

impl Quantity {
    pub fn millis(self) -> i128 {
        self.0
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let sign = if text.starts_with('-') { -1 } else { 1 };
        magnitude(unsigned).map(|millis| Self(sign * millis)).ok_or_else(|| QuantityError(text.into()))
    }
}

fn magnitude(text: &str) -> Option<i128> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let (kibis, exponent) = if let Some(i) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (i + 1, 0)
    } else if let Some(i) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * i as i64 - 9)
    } else {
        (0, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?))
    };

    // Long multiplication, lowest digit first, keeps any number of digits exact.
    let mut digits: Vec<u128> = whole.bytes().chain(fraction.bytes()).rev().map(|b| u128::from(b - b'0')).collect();
    let mut carry = 0;
    for digit in &mut digits {
        carry += *digit << (10 * kibis);
        (*digit, carry) = (carry % 10, carry / 10);
    }
    let shift = exponent + 3 - fraction.len() as i64;
    let mut remainder = false;
    let cut = shift.min(0).unsigned_abs() as usize;
    while carry > 0 {
        digits.push(carry % 10);
        carry /= 10;
    }
    let mut millis: i128 = 0;
    for (place, digit) in digits.iter().enumerate().rev() {
        if place < cut {
            remainder |= *digit != 0;
        } else {
            millis = millis.saturating_mul(10).saturating_add(*digit as i128);
        }
    }
    let scale = 10_i128.saturating_pow(shift.clamp(0, 64) as u32);
    Some(millis.saturating_mul(scale).saturating_add(remainder.into()).min(LARGEST))
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.collect_str(&(self.0 / 1000)),
            _ => serializer.collect_str(&format_args!("{}m", self.0)),
        }
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Quantity;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.trim().parse().map_err(E::custom)
            }
            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(Text)
    }
}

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
        for (name, Quantity(millis)) in amounts.into_iter().filter(|(_, amount)| amount.0 > 0) {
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

/// Kubernetes' value that is a number or a text, such as `2` or `"25%"`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an integer or a string")]
pub enum IntOrString {
    Int(i64),
    String(String),
}

impl fmt::Display for IntOrString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::String(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for IntOrString {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}
