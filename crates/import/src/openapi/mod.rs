//! The operations of an OpenAPI 3.0 or 3.1 document, as offers. Nothing is fetched.

mod operation;
mod schema;

use percent_encoding::percent_decode_str;
use toolshed_config::document::Endpoint;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::{excerpt, without_bom};
use toolshed_registry::model::Provider;
use toolshed_registry::upstream_tool::{Offer, Terms};

use super::yaml;
use crate::tree::{list, members, text};

const METHODS: &[&str] = &["get", "head", "post", "put", "patch", "delete", "options", "trace"];
const MAX_REFERENCE_HOPS: usize = 32;
const MAX_DOCUMENT_BYTES: usize = 64 << 20;
const MAX_OPERATIONS: usize = 20_000;
/// Each operation gets its own copy of the schemas that it shares.
const MAX_DRAFTED_BYTES: usize = 128 << 20;

pub struct Document<'a>(Json<'a>);

impl<'a> Document<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        if bytes.len() > MAX_DOCUMENT_BYTES {
            return Err(format!("it is over {MAX_DOCUMENT_BYTES} bytes"));
        }
        let source = str::from_utf8(bytes).or(Err("not UTF-8 text; save the file as UTF-8"))?;
        let source = without_bom(source);
        let root = match Json::parse(source) {
            Ok(root) => root,
            Err(error) if source.trim_start().starts_with('{') => {
                let line = source.bytes().take(error.offset).filter(|&byte| byte == b'\n').count();
                return Err(format!("{} at line {}", error.cause, line + 1));
            }
            Err(_) => yaml::parse(source)?,
        };
        let version = root.get("openapi").and_then(Json::as_scalar).unwrap_or_default();
        match version.split('.').collect::<Vec<_>>().as_slice() {
            ["3", "0" | "1", ..] => Ok(Self(root)),
            _ if root.get("swagger").is_some() => {
                Err("it is Swagger 2; convert it to OpenAPI 3".into())
            }
            _ => Err("not an OpenAPI document: `openapi` must be 3.0.x or 3.1.x".into()),
        }
    }

    /// The first server, with its variables at their defaults.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let server = list(&self.0, "servers").first()?;
        let parts = text(server, "url")?.split(['{', '}']).enumerate().map(|(index, part)| {
            match index % 2 {
                0 => Some(part),
                _ => server.get("variables")?.get(part)?.get("default")?.as_scalar(),
            }
        });
        parts.collect::<Option<String>>()?.parse().ok()
    }

    pub fn wants_credential(&self) -> bool {
        self.0.get("components").is_some_and(|all| !members(all, "securitySchemes").is_empty())
    }

    pub fn offers(&self, provider: &Provider) -> Result<Vec<Offer>, String> {
        let (mut offers, mut bytes) = (Vec::new(), 0);
        for (path, item) in
            members(&self.0, "paths").iter().filter(|(path, _)| !path.starts_with("x-"))
        {
            let item = match self.follow(item) {
                Ok(item) => item,
                Err(reason) => {
                    let id = path.to_string();
                    offers.push(Offer {
                        name: id.clone(),
                        id,
                        terms: Err(reason),
                        notes: Vec::new(),
                    });
                    continue;
                }
            };
            let operations = item.as_object().unwrap_or_default().iter();
            for (method, details) in operations.filter(|(key, _)| METHODS.contains(&&**key)) {
                let offer =
                    operation::Operation { document: self, provider, path, item, method, details }
                        .offer();
                bytes += offer.terms.as_ref().map_or(0, Terms::size);
                if bytes > MAX_DRAFTED_BYTES {
                    return Err(format!("its tools come to over {MAX_DRAFTED_BYTES} bytes"));
                }
                if offers.len() >= MAX_OPERATIONS {
                    return Err(format!("it has over {MAX_OPERATIONS} operations"));
                }
                offers.push(offer);
            }
        }
        Ok(offers)
    }

    /// What `json` stands for, at the end of any chain of `$ref`s.
    fn follow<'d>(&'d self, mut json: &'d Json<'a>) -> Result<&'d Json<'a>, String> {
        for _ in 0..MAX_REFERENCE_HOPS {
            match text(json, "$ref") {
                Some(reference) => json = self.target(reference)?,
                None => return Ok(json),
            }
        }
        Err("its `$ref`s go round in a circle".into())
    }

    fn target(&self, reference: &str) -> Result<&Json<'a>, String> {
        let failure = |why| format!("`$ref` `{}` {why}", excerpt(reference));
        let pointer = reference.strip_prefix("#/");
        let pointer = pointer.ok_or_else(|| failure("is not in this document; bundle it first"))?;
        let pointer = percent_decode_str(pointer).decode_utf8_lossy();
        let mut steps = pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~"));
        steps
            .try_fold(&self.0, |json, step| json.child(&step))
            .ok_or_else(|| failure("leads nowhere"))
    }
}

#[cfg(test)]
mod tests;
