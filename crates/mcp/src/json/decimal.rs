//! The exact value of a JSON number, which a double would round.

use std::cmp::Ordering;
use std::fmt;

/// `digits` × 10^`exponent`. The digits have no zero at either end, so each value has one form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// Reads a JSON number. `None` when its exponent is too large to hold.
    pub fn parse(number: &str) -> Option<Self> {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        let digits = all.trim_matches('0');
        if digits.is_empty() {
            return Some(Self { negative: false, digits: String::new(), exponent: 0 });
        }
        let trailing_zeros = all.len() - all.trim_end_matches('0').len();
        let shift = trailing_zeros as i64 - fraction.len() as i64;
        Some(Self {
            negative: mantissa.starts_with('-'),
            digits: digits.to_owned(),
            exponent: i64::from(exponent.parse::<i32>().ok()?) + shift,
        })
    }

    pub fn is_integer(&self) -> bool {
        self.exponent >= 0
    }

    /// The shortest spelling that has no exponent. `None` when it would be longer than `max_chars`.
    pub fn to_plain(&self, max_chars: usize) -> Option<String> {
        let zeros = |count: i64| {
            usize::try_from(count).ok().filter(|count| *count <= max_chars).map(|n| "0".repeat(n))
        };
        let (sign, digits) = (if self.negative { "-" } else { "" }, self.digits.as_str());
        let plain = match usize::try_from(self.integer_digit_count()) {
            _ if digits.is_empty() => "0".to_owned(),
            _ if self.is_integer() => [sign, digits, &zeros(self.exponent)?].concat(),
            Ok(point @ 1..) => [sign, digits.get(..point)?, ".", digits.get(point..)?].concat(),
            _ => [sign, "0.", &zeros(-self.integer_digit_count())?, digits].concat(),
        };
        (plain.len() <= max_chars).then_some(plain)
    }

    /// The number of digits before the point. Each zero that follows `0.` counts as -1.
    pub fn integer_digit_count(&self) -> i64 {
        self.exponent + self.digits.len() as i64
    }

    fn magnitude(&self) -> (bool, i64, &str) {
        (!self.digits.is_empty(), self.integer_digit_count(), &self.digits)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.negative, other.negative) {
            (false, false) => self.magnitude().cmp(&other.magnitude()),
            (true, true) => other.magnitude().cmp(&self.magnitude()),
            (mine, theirs) => theirs.cmp(&mine),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        match (self.digits.as_str(), self.exponent) {
            ("", _) => f.write_str("0"),
            (digits, 0) => write!(f, "{sign}{digits}"),
            (digits, exponent) => write!(f, "{sign}{digits}e{exponent}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::{for_all, test};

    use super::*;

    #[test]
    fn orders_as_doubles_do() {
        for_all((-1e6..1e6_f64, -1e3..1e3_f64), |(left, right)| {
            let exact = |text: String| Decimal::parse(&text).unwrap();
            let order = exact(format!("{left:e}")).cmp(&exact(format!("{right}")));
            assert_eq!(order, left.total_cmp(&right));
        });
    }

    #[test]
    fn zero_has_one_form_between_the_signs() {
        let [below, zero, minus_zero, above] =
            ["-1e-9", "0", "-0.00", "1E-9"].map(|text| Decimal::parse(text).unwrap());
        assert!(below < zero && zero == minus_zero && zero < above);
    }
}
