//! What an unquoted word means to kubectl, which reads YAML 1.1 with Go's numbers.

use serde_json::Value;

pub(super) fn resolve(word: &str) -> Result<Value, String> {
    Ok(match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => return Err(format!("{word} is a number that Kubernetes cannot store: put it in quotes")),
        _ => number(word).unwrap_or_else(|| word.into()),
    })
}

/// Whether it reads as another number than it seems to, as `010` does.
pub(super) fn is_octal(word: &str, value: &Value) -> bool {
    value.as_i64().zip(word.parse::<i64>().ok()).is_some_and(|(read, decimal)| read != decimal)
}

fn number(word: &str) -> Option<Value> {
    if !word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    // After a leading point, an underscore counts only between two digits.
    let is_digit = |index: usize| word.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    if word.starts_with('.') && word.match_indices('_').any(|(index, _)| !is_digit(index - 1) || !is_digit(index + 1)) {
        return None;
    }
    let digits = word.replace('_', "");
    integer(&digits).or_else(|| float(&digits))
}

fn integer(word: &str) -> Option<Value> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if word.starts_with('-') { 0_i64.checked_sub_unsigned(size).map(Value::from) } else { Some(size.into()) }
}

/// One that overflows, such as the hash `123e456`, is a string. A whole one reaches the API server as an integer.
fn float(word: &str) -> Option<Value> {
    let number = word.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    Some(if is_whole { (number as i64).into() } else { number.into() })
}
