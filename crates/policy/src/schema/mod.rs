//! JSON Schemas: listed as written, compiled on first use, validated in their own dialect.

mod case_collisions;
mod hashed_value;
mod instance;
mod pattern;
mod validation_deadline;

use std::sync::OnceLock;

use case_collisions::Spellings;
use instance::{Instance, Tree};
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use pattern::{MAX_BACKTRACKS, Patterns};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolshed_config::document::RawJson;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::{excerpt, shorten, visible};
use toolshed_mcp::wire::mirror::ParameterHeader;
pub use validation_deadline::Clock;
use validation_deadline::{Meter, Stop, Uninterrupted};

const MAX_REPORTED: usize = 5;
/// Above this size only the first mistake is looked for, since there could be millions.
const MAX_FULLY_EXPLAINED_BYTES: usize = 8 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    text: RawJson,
    #[serde(skip)]
    compiled: OnceLock<Result<Box<Compiled>, String>>,
}

struct Compiled {
    spellings: Spellings,
    validator: Validator<Tree>,
    uninterrupted: Uninterrupted,
    headers: Vec<ParameterHeader>,
}

#[derive(Debug, PartialEq)]
pub enum Mismatch {
    Invalid(Vec<Violation>),
    /// Checking would have held up other calls.
    TooCostly,
    BadSchema,
}

#[derive(Debug, PartialEq)]
pub struct Violation {
    /// Where the value is wrong and how. It may quote the value's keys.
    pub explanation: String,
    /// The keyword that failed, which quotes nothing but the schema.
    pub keyword_path: String,
}

impl Schema {
    /// A schema that is known to compile. The compiled form is not kept: most tools are never called.
    pub fn checked(text: RawJson) -> Result<Self, String> {
        compile(&text, CompilePatterns::Now)?;
        Ok(Self::unchecked(text))
    }

    pub fn unchecked(text: RawJson) -> Self {
        Self { text, compiled: OnceLock::new() }
    }

    pub fn text(&self) -> &RawJson {
        &self.text
    }

    pub fn describes_object(&self) -> bool {
        self.text
            .parse()
            .is_some_and(|root| root.get("type").and_then(Json::as_str) == Some("object"))
    }

    pub fn validate(&self, value: &Json, clock: Clock) -> Result<(), Mismatch> {
        let compiled = self.compiled().ok_or(Mismatch::BadSchema)?;
        compiled.validate(value, &Meter::new(clock, compiled.uninterrupted))
    }

    /// Also refuses a key that differs only in case from a property declared at its place.
    pub fn validate_arguments(&self, arguments: &Json, clock: Clock) -> Result<(), Mismatch> {
        let compiled = self.compiled().ok_or(Mismatch::BadSchema)?;
        let meter = Meter::new(clock, compiled.uninterrupted);
        compiled.validate(arguments, &meter)?;
        match compiled.spellings.misspelled(arguments, &meter) {
            Some((given, declared)) => Err(Mismatch::Invalid(vec![Violation {
                explanation: format!("`{}` must be spelled `{declared}`", excerpt(given)),
                keyword_path: String::new(),
            }])),
            None if meter.stop().is_some() => Err(Mismatch::TooCostly),
            None => Ok(()),
        }
    }

    /// The arguments that are mirrored in `Mcp-Param-*` headers.
    pub fn parameter_headers(&self) -> &[ParameterHeader] {
        self.compiled().map_or(&[], |compiled| &compiled.headers)
    }

    fn compiled(&self) -> Option<&Compiled> {
        let compile = || compile(&self.text, CompilePatterns::WhenMatched).map(Box::new);
        self.compiled.get_or_init(compile).as_deref().ok()
    }
}

impl Compiled {
    fn validate(&self, value: &Json, meter: &Meter) -> Result<(), Mismatch> {
        let instance = Instance::metered(value, meter);
        let is_valid = self.validator.is_valid(instance);
        if pattern::take_undecided() || meter.stop().is_some() {
            return Err(Mismatch::TooCostly);
        }
        if is_valid {
            return Ok(());
        }
        let mut violations: Vec<Violation> = if value.raw.len() <= MAX_FULLY_EXPLAINED_BYTES {
            self.validator.iter_errors(instance).take(MAX_REPORTED).map(violation).collect()
        } else {
            self.validator.validate(instance).err().into_iter().map(violation).collect()
        };
        match (meter.stop(), pattern::take_undecided()) {
            (None, false) => {}
            // Only the first was surely found before the value was closed to the validator.
            (Some(Stop::EnoughMistakes), _) => violations.truncate(1),
            _ => return Err(Mismatch::TooCostly),
        }
        Err(Mismatch::Invalid(violations))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum CompilePatterns {
    Now,
    WhenMatched,
}

fn compile(text: &str, when: CompilePatterns) -> Result<Compiled, String> {
    let document: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if Draft::default().detect(&document) == Draft::Unknown {
        return Err("unsupported `$schema`; use JSON Schema 2020-12 or draft-07".into());
    }
    let patterns = Patterns::default();
    let validator = jsonschema::options_for::<Tree>()
        .offline()
        .with_keyword("pattern", move |_, source, _| {
            let pattern = source.as_str().map(|source| patterns.get(source));
            match pattern.filter(|found| when == CompilePatterns::WhenMatched || found.compiles()) {
                Some(pattern) => Ok(Box::new(pattern)),
                None => Err(ValidationError::schema(format!("{source} is not a usable pattern"))),
            }
        })
        .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS))
        .build(&document)
        .map_err(|error| match error.kind() {
            jsonschema::error::ValidationErrorKind::Referencing(cause) => {
                format!("a `$ref` must point inside this schema, as nothing is fetched: {cause}")
            }
            _ => format!("not a valid schema: {}", located(&error, &error)),
        })?;
    let headers = ParameterHeader::declared_in(&document)?;
    let (spellings, uninterrupted) = (Spellings::new(document), Uninterrupted::in_schema(text));
    Ok(Compiled { spellings, validator, uninterrupted, headers })
}

fn violation(error: ValidationError) -> Violation {
    Violation {
        explanation: located(&error, error.masked_with("the value")),
        keyword_path: excerpt(error.schema_path().as_str()),
    }
}

fn located(error: &ValidationError, message: impl ToString) -> String {
    let message = visible(&shorten(&message.to_string(), 300));
    match error.instance_path().as_str() {
        "" => message,
        path => format!("at {}: {message}", excerpt(path)),
    }
}

#[cfg(test)]
mod tests;
