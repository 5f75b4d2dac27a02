//! Durations and sizes as resources spell them.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const TIME_UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const BINARY_UNITS: [(&str, u64); 5] =
    [("Pi", 1 << 50), ("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
const DECIMAL_UNITS: [(&str, f64); 7] =
    [("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3)];

/// A length of time such as `30s`, `1h30m` or `90d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a duration such as 30s, 5m, 6h or 90d");
        let counts = text.split(char::is_alphabetic).filter(|part| !part.is_empty());
        let mut units = text.split(|c: char| c.is_ascii_digit()).filter(|part| !part.is_empty());
        let mut millis = None;
        for count in counts {
            let unit = units.next().ok_or_else(invalid)?;
            let (_, scale) = TIME_UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(invalid)?;
            let count: u32 = count.parse().map_err(|_| invalid())?;
            *millis.get_or_insert(0) += u64::from(count) * scale;
        }
        millis.map(|millis| Self(Duration::from_millis(millis))).ok_or_else(invalid)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis() as u64;
        match TIME_UNITS.iter().find(|(_, scale)| millis >= *scale && millis.is_multiple_of(*scale)) {
            Some((unit, scale)) => write!(out, "{}{unit}", millis / scale),
            None => out.write_str("0s"),
        }
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    // A pattern, because CEL's duration() knows no days.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 24, "pattern": "^([0-9]{1,5}(ms|s|m|h|d))+$"})
    }
}

/// A number of bytes, spelt as a Kubernetes quantity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Quantity", into = "Quantity")]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gibibytes(count: u64) -> Self {
        Self(count << 30)
    }

    /// Two significant digits, so that a status which shows the size rarely changes.
    pub fn rounded(self) -> Self {
        let unit = BINARY_UNITS.iter().map(|(_, unit)| *unit).find(|unit| self.0 >= 10 * unit).unwrap_or(1 << 10);
        let count = (self.0 + unit / 2) / unit;
        let step = 10u64.pow(count.max(10).ilog10() - 1);
        Self((count + step / 2) / step * step * unit)
    }

    /// The value of any Kubernetes quantity, whole or not.
    pub fn quantity(text: &str) -> Option<f64> {
        let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let binary = BINARY_UNITS.iter().map(|(name, unit)| (*name, *unit as f64));
        let (_, unit) = binary.chain(DECIMAL_UNITS).find(|(name, _)| *name == suffix)?;
        Some(number.parse::<f64>().ok()? * unit)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match BINARY_UNITS.iter().find(|(_, unit)| self.0 >= *unit && self.0.is_multiple_of(*unit)) {
            Some((name, unit)) => write!(out, "{}{name}", self.0 / unit),
            None => write!(out, "{}", self.0),
        }
    }
}

impl TryFrom<Quantity> for ByteSize {
    type Error = String;

    fn try_from(Quantity(text): Quantity) -> Result<Self, String> {
        let bytes = Self::quantity(&text).ok_or_else(|| format!("{text:?} is not a size such as 100Mi"))?;
        Ok(Self(bytes.ceil() as u64))
    }
}

impl From<ByteSize> for Quantity {
    fn from(size: ByteSize) -> Self {
        Self(size.to_string())
    }
}

impl JsonSchema for ByteSize {
    fn schema_name() -> Cow<'static, str> {
        "ByteSize".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maxLength": 24,
            "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_and_print_in_the_largest_whole_unit() {
        for (text, seconds, printed) in
            [("90d", 7_776_000, "90d"), ("1h30m", 5400, "90m"), ("2000ms", 2, "2s"), ("0s", 0, "0s")]
        {
            let period: Period = text.parse().unwrap();
            assert_eq!((period, period.to_string().as_str()), (Period::seconds(seconds), printed));
        }
        for text in ["", "5", "m", "5w", "-5s", "1.5h"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_read_as_kubernetes_reads_them() {
        for (json, bytes) in [(r#""1.5Gi""#, 3 << 29), (r#""10M""#, 10_000_000), ("4096", 4096)] {
            assert_eq!(serde_json::from_str::<ByteSize>(json).unwrap(), ByteSize(bytes));
        }
    }

    #[test]
    fn rounded_sizes_keep_two_digits() {
        for (bytes, printed) in
            [(0, "0"), (8192, "8Ki"), (123 << 20, "120Mi"), (3_500_000_000, "3300Mi"), (45 << 30, "45Gi")]
        {
            assert_eq!(ByteSize(bytes).rounded().to_string(), printed);
        }
    }
}
