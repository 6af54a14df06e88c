//! One test on one field of the arguments.

use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;
use std::str::Split;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolshed_config::document::{Place, RawJson};
use toolshed_mcp::json::{Decimal, Json, Kind, differ_only_in_case};
use toolshed_mcp::text::{is_typo_of, nearest};

use super::normalization::{DeniedStrings, may_escape_prefix, needs_decoding};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Condition {
    /// The path of the argument to test, such as `target.env`. A number selects one element of an
    /// array, and `*` selects every element.
    pub field: String,
    /// The condition holds if the value is this string, number or boolean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equals: Option<RawJson>,
    /// The condition holds if the value is one of these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one_of: Option<Vec<RawJson>>,
    /// The condition holds if the value is a string that starts with this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The condition holds if the value is a number within this range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<Range>,
    /// With `true`, the condition holds if the argument is omitted. With `false`, it holds if the
    /// argument is present. A `null` value counts as present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub absent: Option<bool>,
}

/// Both ends are included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Range {
    /// The smallest number in the range, inclusive. The default is no lower bound.
    pub min: Option<RawJson>,
    /// The largest number in the range, inclusive. The default is no upper bound.
    pub max: Option<RawJson>,
}

/// What is unclear neither satisfies an allow nor slips past a deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    Fails,
    Unclear,
    Holds,
}

/// The work left for one call's rules, counted in comparisons. A host gives its callbacks no CPU
/// budget, and `*` over a huge array would hold a worker for minutes.
pub(super) struct Effort(Cell<Option<usize>>);

impl Effort {
    const COMPARISONS: usize = 400_000;
    const BYTES_PER_COMPARISON: usize = 64;
    const KEYS_PER_COMPARISON: usize = 8;
    const DECODED_BYTES_PER_COMPARISON: usize = 2;
    const NORMALIZED_BYTES_PER_COMPARISON: usize = 4;
    const COMPARISONS_PER_NORMALIZATION: usize = 16;

    pub(super) fn full() -> Self {
        Self(Cell::new(Some(Self::COMPARISONS)))
    }

    pub(super) fn ran_out(&self) -> bool {
        self.0.get().is_none()
    }

    fn spend(&self, comparisons: usize) -> bool {
        self.0.update(|left| left?.checked_sub(comparisons));
        !self.ran_out()
    }

    fn get_decoding_cost(text: &str) -> usize {
        match needs_decoding(text) {
            true => text.len() / Self::DECODED_BYTES_PER_COMPARISON,
            false => text.len() / Self::BYTES_PER_COMPARISON,
        }
    }

    fn get_normalization_cost(text: &str) -> usize {
        let length_cost = text.len() / Self::NORMALIZED_BYTES_PER_COMPARISON;
        Self::COMPARISONS_PER_NORMALIZATION + length_cost + Self::get_decoding_cost(text)
    }
}

impl From<bool> for Finding {
    fn from(holds: bool) -> Self {
        if holds { Self::Holds } else { Self::Fails }
    }
}

impl Condition {
    /// Whether it holds for every value that the path names. An empty array satisfies nothing.
    pub(super) fn on_every(&self, arguments: &Json, effort: &Effort) -> Finding {
        let findings = self.test_values(arguments, effort).into_iter();
        findings.map(|(finding, _)| finding).min().unwrap_or(self.test(None))
    }

    /// Whether it holds for any value that the path names, or might in another spelling.
    pub(super) fn on_any(&self, arguments: &Json, effort: &Effort) -> Finding {
        let denied = self.get_denied_strings();
        let may_match = |text: &str| {
            let cost = match denied.has_paths() {
                true => Effort::get_normalization_cost(text),
                false if self.prefix.is_some() => Effort::get_decoding_cost(text),
                false => return false,
            };
            !effort.spend(cost) || denied.may_match(text)
        };
        let findings = self.test_values(arguments, effort).into_iter().map(|tested| match tested {
            (Finding::Fails, Some(text)) if may_match(text) => Finding::Unclear,
            (finding, _) => finding,
        });
        findings.max().unwrap_or(self.test(None))
    }

    fn get_denied_strings(&self) -> DeniedStrings {
        if let Some(prefix) = &self.prefix {
            return DeniedStrings::from_prefix(prefix);
        }
        let choices = self.equals.iter().chain(self.one_of.iter().flatten());
        let paths = choices.filter(|choice| choice.contains(['/', '\\']));
        DeniedStrings::from_values(paths.filter_map(|path| Some(path.parse()?.as_str()?.into())))
    }

    /// Returns the finding for each value that the path names, with the value if it is a string.
    fn test_values<'a>(
        &self,
        arguments: &'a Json,
        effort: &Effort,
    ) -> Vec<(Finding, Option<&'a str>)> {
        let mut findings = Vec::new();
        self.follow(Some(arguments), self.field.split('.'), effort, &mut findings);
        findings
    }

    fn follow<'a>(
        &self,
        here: Option<&'a Json>,
        mut path: Split<char>,
        effort: &Effort,
        out: &mut Vec<(Finding, Option<&'a str>)>,
    ) {
        let (Some(node), Some(step)) = (here, path.next()) else {
            let finding =
                if effort.spend(self.cost(here)) { self.test(here) } else { Finding::Unclear };
            return out.push((finding, here.and_then(Json::as_str)));
        };
        match &node.kind {
            Kind::Array(elements) if step == "*" && effort.spend(elements.len()) => {
                for element in elements {
                    self.follow(Some(element), path.clone(), effort, out);
                }
            }
            Kind::Array(_) if step.parse::<usize>().is_ok() => {
                self.follow(node.child(step), path, effort, out);
            }
            Kind::Object(members)
                if step != "*"
                    && effort.spend(members.len() / Effort::KEYS_PER_COMPARISON)
                    && !members.iter().any(|(key, _)| differ_only_in_case(key, step)) =>
            {
                self.follow(node.get(step), path, effort, out);
            }
            _ => out.push((Finding::Unclear, None)),
        }
    }

    /// A number is read anew for each choice, and a string is read through only for a prefix.
    fn cost(&self, value: Option<&Json>) -> usize {
        let choices = self.one_of.as_ref().map_or(1, Vec::len);
        let reading = |text: &str| text.len() / Effort::BYTES_PER_COMPARISON;
        match value.map(|value| &value.kind) {
            Some(Kind::Number(text)) => choices.saturating_mul(1 + reading(text)),
            Some(Kind::String(text)) if self.prefix.is_some() => {
                choices + Effort::get_decoding_cost(text)
            }
            _ => choices,
        }
    }

    fn test(&self, value: Option<&Json>) -> Finding {
        if let Some(absent) = self.absent {
            return Finding::from(value.is_none() == absent);
        }
        let Some(value) = value else { return Finding::Unclear };
        if let Some(prefix) = &self.prefix {
            return value.as_str().map_or(Finding::Unclear, |text| has_prefix(text, prefix));
        }
        if let Some(Range { min, max }) = &self.range {
            let above = min.iter().map(|min| compare(value, min, Ordering::is_ge));
            let below = max.iter().map(|max| compare(value, max, Ordering::is_le));
            return above.chain(below).min().unwrap_or(Finding::Unclear);
        }
        let choices = self.equals.iter().chain(self.one_of.iter().flatten());
        choices.map(|choice| equals(value, choice)).max().unwrap_or(Finding::Unclear)
    }

    pub(super) fn check(&self, place: &Place, properties: Option<&Json>) {
        let Self { field, equals, one_of, prefix, range, absent } = self;
        let tests = [
            equals.is_some(),
            one_of.is_some(),
            prefix.is_some(),
            range.is_some(),
            absent.is_some(),
        ];
        place.complain_if(
            tests.into_iter().filter(|given| *given).count() != 1,
            "needs exactly one of `equals`, `one_of`, `prefix`, `range` and `absent`",
        );
        let choices: Vec<_> = equals.iter().chain(one_of.iter().flatten()).collect();
        place.complain_if(
            choices.iter().any(|choice| choice.parse().is_none_or(|c| c.as_scalar().is_none())),
            "can only compare with a string, a number or a boolean",
        );
        place.at("one_of").complain_if(one_of.as_ref().is_some_and(Vec::is_empty), "is empty");
        if let Some(Range { min, max }) = range {
            let ends: Vec<_> = min.iter().chain(max).map(|end| exact(&end.parse()?)).collect();
            let valid = !ends.is_empty() && ends.iter().all(Option::is_some) && ends.is_sorted();
            place.at("range").complain_if(!valid, "needs numbers `min`, `max` or both, in order");
        }
        // A mistyped name would make `absent` hold for ever.
        let first = field.split('.').next().unwrap_or_default();
        let declared = properties.and_then(Json::as_object).unwrap_or_default();
        if let Some(meant) = nearest(first, declared.iter().map(|(name, _)| name.as_ref()))
            && is_typo_of(first, meant)
            && properties.and_then(|declared| declared.get(first)).is_none()
        {
            place.at("field").complain(format_args!("is not in the schema, but `{meant}` is"));
        }
    }
}

fn has_prefix(text: &str, prefix: &str) -> Finding {
    if may_escape_prefix(text, prefix) { Finding::Unclear } else { text.starts_with(prefix).into() }
}

fn equals(value: &Json, choice: &RawJson) -> Finding {
    match (&value.kind, choice.parse().map(|choice| choice.kind)) {
        (Kind::String(text), Some(Kind::String(choice))) => (*text == choice).into(),
        (Kind::Bool(flag), Some(Kind::Bool(choice))) => (*flag == choice).into(),
        _ => compare(value, choice, Ordering::is_eq),
    }
}

/// A provider may read a number exactly or as a double, so both readings must agree.
fn compare(value: &Json, bound: &RawJson, accepts: fn(Ordering) -> bool) -> Finding {
    let both_readings = || {
        let exactly = exact(value)?.cmp(&exact(&bound.parse()?)?);
        let rounded =
            value.as_number()?.parse::<f64>().ok()?.partial_cmp(&str::parse(bound).ok()?)?;
        (accepts(exactly) == accepts(rounded)).then(|| accepts(exactly))
    };
    both_readings().map_or(Finding::Unclear, Finding::from)
}

fn exact(number: &Json) -> Option<Decimal> {
    Decimal::parse(number.as_number()?)
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ", self.field)?;
        match self {
            Self { absent: Some(true), .. } => f.write_str("is absent"),
            Self { absent: Some(false), .. } => f.write_str("is given"),
            Self { prefix: Some(prefix), .. } => write!(f, "starts with {prefix:?}"),
            Self { range: Some(Range { min, max }), .. } => {
                let ends = [("at least", min), ("at most", max)];
                let ends = ends.map(|(words, end)| Some(format!("{words} {}", end.as_deref()?)));
                write!(f, "is {}", ends.into_iter().flatten().collect::<Vec<_>>().join(" and "))
            }
            Self { equals: Some(value), .. } => write!(f, "equals {}", &**value),
            Self { one_of, .. } => {
                let choices: Vec<&str> = one_of.iter().flatten().map(|choice| &**choice).collect();
                write!(f, "is one of {}", choices.join(", "))
            }
        }
    }
}
