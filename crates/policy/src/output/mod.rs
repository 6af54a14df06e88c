//! Turning a provider's reply into something fit to release: well formed, redacted, true to its schema.

mod substitution;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use toolshed_mcp::json::{Json, Member, ObjectWriter, mend_surrogates, quoted};
use toolshed_mcp::text::{shorten, without_bom};
use toolshed_mcp::wire::text_block;
use toolshed_redact::{MARKER, Redactor, is_base64};

use crate::refusal::{Reason, Refusal};
use crate::schema::{Clock, Mismatch, Schema};

const MAX_ERROR_CHARS: usize = 4000;
const MAX_PROGRESS_CHARS: usize = 500;
/// A provider must not be able to speak for the gateway or for the protocol.
const RESERVED_META: [&str; 2] = ["toolshed/", "io.modelcontextprotocol/"];
const BLOCK_KEYS: [&str; 13] = [
    "type",
    "text",
    "data",
    "mimeType",
    "resource",
    "uri",
    "name",
    "title",
    "description",
    "size",
    "icons",
    "annotations",
    "_meta",
];

/// A scrubbed result. Its parts are JSON text, borrowed from the reply where nothing changed.
#[derive(Debug, Default)]
pub struct Output<'a> {
    pub blocks: Vec<Cow<'a, str>>,
    pub structured: Option<Cow<'a, str>>,
    pub meta: Vec<(String, String)>,
    pub is_error: bool,
    pub redacted: bool,
}

impl Output<'_> {
    pub fn size(&self) -> usize {
        self.blocks.iter().chain(&self.structured).map(|part| part.len()).sum()
    }

    fn into_owned(self) -> Output<'static> {
        let own = |part: Cow<str>| Cow::Owned(part.into_owned());
        let Self { blocks, structured, meta, is_error, redacted } = self;
        let (blocks, structured) = (blocks.into_iter().map(own).collect(), structured.map(own));
        Output { blocks, structured, meta, is_error, redacted }
    }
}

#[derive(Clone, Copy)]
pub struct Scrubber<'s> {
    pub redactor: Redactor<'s>,
    pub schema: Option<&'s Schema>,
    pub clock: Clock<'s>,
}

impl Scrubber<'_> {
    pub fn mcp_result<'a>(&self, result: &Json<'a>) -> Result<Output<'a>, Refusal> {
        let given = |key| result.get(key).filter(|value| !value.is_null());
        if given("resultType").is_some_and(|kind| kind.as_str() != Some("complete")) {
            return Err(invalid("it asked for input or a task, which the gateway does not relay"));
        }
        // Servers write `null` for "none", so it counts as a value only where a schema expects one.
        let structured = result.get("structuredContent");
        let structured = structured.filter(|value| !value.is_null() || self.schema.is_some());
        let blocks = given("content").map_or(structured.map(|_| &[][..]), Json::as_array);
        let is_error = given("isError").map_or(Some(false), Json::as_bool);
        let (blocks, is_error) =
            blocks.zip(is_error).ok_or_else(|| invalid("it is not a tool result"))?;

        let mut output = Output { is_error, ..Output::default() };
        for block in blocks {
            let block = self.block(block, &mut output.redacted)?;
            output.blocks.push(block);
        }
        self.add_structured(structured, &mut output)?;
        if let Some(meta) = given("_meta") {
            self.add_meta(meta, &mut output)?;
        }
        Ok(output)
    }

    /// A JSON-RPC error, which reaches the agent as the tool's own.
    pub fn mcp_error(&self, code: &str, message: &str) -> Output<'static> {
        self.error(&format!("The provider answered with error {code}"), message)
    }

    pub fn http_reply<'a>(
        &self,
        status: u16,
        media_type: &str,
        body: &'a [u8],
    ) -> Result<Output<'a>, Refusal> {
        if !(200..300).contains(&status) {
            let heading = format!("The provider answered HTTP {status}");
            return Ok(self.error(&heading, &String::from_utf8_lossy(body)));
        }
        let mut output = Output::default();
        let kind = media_type.split('/').next().unwrap_or_default();
        if matches!(kind, "image" | "audio") && !media_type.ends_with("+xml") {
            let block = ObjectWriter::with_capacity(body.len() * 4 / 3)
                .string("type", kind)
                .string("mimeType", media_type)
                .string("data", &BASE64_STANDARD.encode(body))
                .finish();
            let block = self.block(&parse(&block)?, &mut output.redacted)?.into_owned();
            output.blocks.push(block.into());
            return self.add_structured(None, &mut output).map(|()| output);
        }
        let text = simdutf8::basic::from_utf8(body).map(without_bom);
        let text = text.map_err(|_| invalid("it is not UTF-8 text, an image or audio"))?;
        let expects_json = self.schema.is_some() || is_json(media_type);
        if expects_json && let Cow::Owned(mended) = mend_surrogates(body) {
            return self.http_reply(status, media_type, &mended).map(Output::into_owned);
        }
        let json = (expects_json && !text.is_empty()).then(|| parse(text)).transpose()?;
        self.add_structured(json.as_ref(), &mut output)?;
        let shown = match &output.structured {
            Some(json) => text_block(json),
            None if text.is_empty() => text_block(&format!("Done (HTTP {status}, no content).")),
            None => text_block(&self.text(text, &mut output.redacted)),
        };
        output.blocks.push(shown.into());
        Ok(output)
    }

    /// The params of a progress notification for the agent's `token`, with its position.
    /// Without `with_message` only the numbers pass.
    pub fn progress(
        &self,
        params: &Json,
        token: &str,
        with_message: bool,
    ) -> Option<(f64, String)> {
        let number = |key| {
            let value = params.get(key).filter(|value| self.redactor.json(value).is_none())?;
            value.as_number().filter(|number| number.len() <= 32)
        };
        let message = params.get("message").and_then(Json::as_str).filter(|_| with_message);
        let message = message.map(|text| shorten(&self.text(text, &mut false), MAX_PROGRESS_CHARS));
        let progress = number("progress")?;
        let params = ObjectWriter::default()
            .raw("progressToken", token)
            .raw("progress", progress)
            .raw_if("total", number("total"))
            .string_if("message", message.as_deref());
        Some((progress.parse().ok()?, params.finish()))
    }

    fn error(&self, heading: &str, detail: &str) -> Output<'static> {
        let mut redacted = false;
        // Redacted before it is cut, so that no secret is cut into a shape that would be missed.
        let detail = self.text(detail, &mut redacted);
        let text = format!("{}: {detail}", self.text(heading, &mut redacted));
        let blocks = vec![text_block(&shorten(&text, MAX_ERROR_CHARS)).into()];
        Output { blocks, is_error: true, redacted, ..Output::default() }
    }

    /// Scrubs the values and keeps the frame, which a tool's own field rules must not break.
    fn block<'a>(&self, block: &Json<'a>, redacted: &mut bool) -> Result<Cow<'a, str>, Refusal> {
        let required: &[&str] = match block.get("type").and_then(Json::as_str) {
            Some("text") => &["text"],
            Some("image" | "audio") => &["data", "mimeType"],
            Some("resource") => &["resource.uri"],
            Some("resource_link") => &["uri", "name"],
            _ => return Err(invalid("it has a content block of an unknown type")),
        };
        if !required.iter().all(|path| block.at(path).and_then(Json::as_str).is_some()) {
            return Err(invalid("it has a malformed content block"));
        }
        let members = block.as_object().unwrap_or_default();
        // Some servers write `null` for a member that they lack, which strict clients refuse.
        let known = members
            .iter()
            .filter(|(key, value)| BLOCK_KEYS.contains(&key.as_ref()) && !value.is_null());
        let mut changed = false;
        let scrub = |(key, value): &Member<'a>| {
            Ok((key.clone(), self.block_member(key, value, &mut changed)?))
        };
        let scrubbed = known.map(scrub).collect::<Result<Vec<_>, Refusal>>()?;
        if !changed && scrubbed.len() == members.len() {
            return Ok(Cow::Borrowed(block.raw));
        }
        *redacted |= changed;
        let writer = ObjectWriter::with_capacity(block.raw.len());
        Ok(scrubbed
            .iter()
            .fold(writer, |writer, (key, value)| writer.raw(key, value))
            .finish()
            .into())
    }

    /// Binary data is released as it is, or not at all.
    fn block_member<'a>(
        &self,
        key: &str,
        value: &Json<'a>,
        redacted: &mut bool,
    ) -> Result<Cow<'a, str>, Refusal> {
        let (scrubbed, has_credential) =
            match value.as_str().filter(|data| key == "data" && is_base64(data)) {
                Some(data) => (Cow::Borrowed(value.raw), self.redactor.secrets.occur_in(data)),
                None => {
                    let scrubbed = self.json(value, redacted);
                    let has_blob = matches!(scrubbed, Cow::Owned(_))
                        && value.get("blob").and_then(Json::as_str).is_some_and(is_base64);
                    let lost_blob = has_blob
                        && parse(&scrubbed)?.get("blob").and_then(Json::as_str) == Some(MARKER);
                    (scrubbed, lost_blob)
                }
            };
        if has_credential {
            return Err(invalid("its binary content holds the provider's credential"));
        }
        Ok(scrubbed)
    }

    fn add_structured<'a>(
        &self,
        value: Option<&Json<'a>>,
        output: &mut Output<'a>,
    ) -> Result<(), Refusal> {
        output.structured = value.map(|value| self.json(value, &mut output.redacted));
        let Some(schema) = self.schema.filter(|_| !output.is_error) else { return Ok(()) };
        let value = value
            .ok_or_else(|| invalid("it lacks the structured content that its schema promises"))?;
        self.conform(schema, value, "it does not match the tool's output schema")?;
        let Some(Cow::Owned(redacted)) = &output.structured else { return Ok(()) };
        let problem =
            "it held the provider's credential, and without it no longer matches the output schema";
        let check = |text: &str| self.conform(schema, &parse(text)?, problem);
        let Err(refusal) = check(redacted) else { return Ok(()) };
        let mut alternatives = substitution::redact_without_marker(self.redactor, schema, value);
        match alternatives.find(|text| check(text).is_ok()) {
            Some(conforming) => output.structured = Some(conforming.into()),
            None if value.any_text(&|text| self.redactor.secrets.occur_in(text)) => {
                return Err(refusal);
            }
            // The call has taken effect, so a guess about a value must not cost the agent its result.
            None => {}
        }
        Ok(())
    }

    fn add_meta(&self, meta: &Json, output: &mut Output) -> Result<(), Refusal> {
        let scrubbed = self.json(meta, &mut output.redacted);
        let meta = parse(&scrubbed)?;
        let is_reserved = |key: &str| {
            RESERVED_META.iter().any(|prefix| key.to_ascii_lowercase().starts_with(prefix))
        };
        let own = meta.as_object().unwrap_or_default().iter().filter(|(key, _)| !is_reserved(key));
        output.meta = own.map(|(key, value)| (key.to_string(), value.raw.to_owned())).collect();
        Ok(())
    }

    /// The refusal quotes only the schema: the value has not been inspected.
    fn conform(&self, schema: &Schema, value: &Json, problem: &str) -> Result<(), Refusal> {
        schema.validate(value, self.clock).map_err(|mismatch| match mismatch {
            Mismatch::Invalid(violations) => {
                let keyword = violations.first().map_or("", |first| &first.keyword_path);
                invalid(&format!("{problem} (at {})", quoted(keyword)))
            }
            Mismatch::TooCostly | Mismatch::BadSchema => invalid("it could not be checked in time"),
        })
    }

    fn json<'a>(&self, value: &Json<'a>, redacted: &mut bool) -> Cow<'a, str> {
        let changed = self.redactor.json(value).inspect(|_| *redacted = true);
        changed.map_or(Cow::Borrowed(value.raw), Cow::Owned)
    }

    fn text<'a>(&self, text: &'a str, redacted: &mut bool) -> Cow<'a, str> {
        self.redactor
            .text(text)
            .inspect(|_| *redacted = true)
            .map_or(Cow::Borrowed(text), Cow::Owned)
    }
}

fn is_json(media_type: &str) -> bool {
    media_type == "application/json" || media_type.ends_with("+json")
}

fn parse(text: &str) -> Result<Json<'_>, Refusal> {
    Json::parse(text).map_err(|_| invalid("it is not valid JSON"))
}

pub fn invalid(problem: &str) -> Refusal {
    Reason::InvalidOutput.because(format!(
        "The tool ran, but its reply was withheld because {problem}. Tell the gateway's operator."
    ))
}
