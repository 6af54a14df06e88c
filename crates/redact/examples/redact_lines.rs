//! Redacts each line of standard input, which is a JSON value, for `make evaluate-redaction`.
//! Prints the redacted value, or `null` if nothing was found.

use std::error::Error;
use std::io::{BufWriter, Write, stdin, stdout};

use toolshed_mcp::json::Json;
use toolshed_redact::Redactor;

fn main() -> Result<(), Box<dyn Error>> {
    let (fields, secrets) = Default::default();
    let redactor = Redactor { fields: &fields, secrets: &secrets };
    let mut output = BufWriter::new(stdout().lock());
    for line in stdin().lines() {
        let redacted = redactor.json(&Json::parse(&line?)?);
        writeln!(output, "{}", redacted.as_deref().unwrap_or("null"))?;
    }
    Ok(output.flush()?)
}
