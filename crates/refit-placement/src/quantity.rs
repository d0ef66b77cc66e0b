//! Exact resource quantities.

use std::fmt;
use std::str::FromStr;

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

    let shift = exponent + 3 - fraction.len() as i64;
    let scale = 10_i128.saturating_pow(shift.clamp(0, 64) as u32);
    // Nearly every quantity is a whole number of thousandths, with few digits.
    if let (Ok(number), 0..) = (number.parse::<u64>(), shift) {
        return Some((i128::from(number) << (10 * kibis)).saturating_mul(scale).min(LARGEST));
    }

    // Long multiplication, lowest digit first, keeps any number of digits exact.
    let mut digits: Vec<u128> = whole.bytes().chain(fraction.bytes()).rev().map(|b| u128::from(b - b'0')).collect();
    let mut carry = 0;
    for digit in &mut digits {
        carry += *digit << (10 * kibis);
        (*digit, carry) = (carry % 10, carry / 10);
    }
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
