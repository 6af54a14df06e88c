//! One operation as one tool: its parameters and body become one object of arguments.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use toolshed_mcp::headers::media_type;
use toolshed_mcp::json::{EMPTY_OBJECT, Json, Kind, Member, quoted};
use toolshed_mcp::text::excerpt;
use toolshed_registry::digests::Field;
use toolshed_registry::model::Provider;
use toolshed_registry::rest::{Method, RestBinding};
use toolshed_registry::upstream_tool::{Offer, Terms, binding_json, operation_id};

use super::Document;
use super::schema::Converter;
use crate::tree::{array, is_set, list, members, node, object, set, string, text};

/// OpenAPI says to ignore parameters by these names.
const IMPLIED_HEADERS: &[&str] = &["accept", "authorization", "content-type"];
/// A body with only these keywords loses nothing when its properties become the arguments.
const PLAIN_KEYWORDS: &[&str] =
    &["type", "properties", "required", "title", "description", "examples"];

pub(super) struct Operation<'d> {
    pub(super) document: &'d Document<'d>,
    pub(super) provider: &'d Provider,
    pub(super) path: &'d str,
    pub(super) item: &'d Json<'d>,
    pub(super) method: &'d str,
    pub(super) details: &'d Json<'d>,
}

struct Parameter<'d> {
    name: &'d str,
    location: &'d str,
    details: &'d Json<'d>,
}

#[derive(Default)]
struct Arguments<'d> {
    properties: Vec<Member<'d>>,
    required: Vec<Json<'d>>,
    /// In lower case, since the gateway refuses keys that differ only in case.
    taken: BTreeSet<String>,
}

impl<'d> Operation<'d> {
    pub(super) fn offer(&self) -> Offer {
        let given = text(self.details, "operationId").filter(|id| !id.is_empty());
        let name = given.map_or_else(|| format!("{} {}", self.method, self.path), str::to_owned);
        let mut notes =
            Vec::from_iter(is_set(self.details, "deprecated").then(|| "deprecated".into()));
        let terms = self.terms(&mut notes);
        Offer { id: operation_id(self.method, self.path), name, terms, notes }
    }

    fn terms(&self, notes: &mut Vec<String>) -> Result<Terms, String> {
        let method = self.method.to_ascii_uppercase();
        let method = Method::deserialize(StrDeserializer::<Error>::new(&method))
            .map_err(|_| format!("the gateway does not send {method}"))?;
        self.check_server()?;
        let (mut converter, mut arguments) = (Converter::new(self.document), Arguments::default());
        let parameters = self.parameters()?;

        // The query goes first: its names are fixed, and those of path slots are not.
        let mut query = Vec::new();
        for parameter in parameters.iter().filter(|p| p.location != "path" && !self.is_supplied(p))
        {
            let required = is_set(parameter.details, "required");
            match self.obstacle(parameter)? {
                Some(obstacle) if required => return Err(format!("it requires {obstacle}")),
                Some(obstacle) => notes.push(format!("left out {obstacle}")),
                None => {
                    arguments.add(
                        parameter.name,
                        self.schema(parameter.details, &mut converter)?,
                        required,
                    );
                    query.push(parameter.name.to_owned());
                }
            }
        }
        let path = self.add_slots(&parameters, &mut converter, &mut arguments)?;
        let has_body = method.has_body();
        let body = self.add_body(has_body, &mut converter, &mut arguments)?;
        if body.is_some() || !has_body {
            query.clear();
        }
        let binding = RestBinding { method, path, query, body, allow_slashes: false };
        Ok(Terms::of([
            (Field::Http, Some(binding_json(&binding))),
            (Field::Description, self.description().as_deref().map(quoted)),
            (Field::InputSchema, Some(converter.finish(arguments.into_schema())?)),
        ]))
    }

    fn check_server(&self) -> Result<(), String> {
        let urls = |json| list(json, "servers").iter().filter_map(|server| text(server, "url"));
        let Some(own) =
            [self.details, self.item].into_iter().find(|json| urls(json).next().is_some())
        else {
            return Ok(());
        };
        let endpoint = self.provider.endpoint.as_str().trim_end_matches('/');
        let usual = urls(&self.document.0).next();
        let is_ours =
            urls(own).any(|url| Some(url) == usual || url.trim_end_matches('/') == endpoint);
        is_ours.then_some(()).ok_or_else(|| "it is served from another address".into())
    }

    /// An operation's own parameter takes the place of its path's.
    fn parameters(&self) -> Result<Vec<Parameter<'d>>, String> {
        let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
        for listed in
            [self.details, self.item].into_iter().flat_map(|json| list(json, "parameters"))
        {
            let details = self.document.follow(listed)?;
            let name = details.get("name").and_then(Json::as_scalar);
            let (name, location) =
                name.zip(text(details, "in")).ok_or("a parameter lacks `name` or `in`")?;
            if seen.insert((name, location)) {
                all.push(Parameter { name, location, details });
            }
        }
        Ok(all)
    }

    fn is_supplied(&self, parameter: &Parameter) -> bool {
        let Provider { headers, auth, endpoint, .. } = self.provider;
        let own = headers.keys().chain(auth.as_ref().map(|auth| &auth.header)).map(|name| &**name);
        match parameter.location {
            "header" => own
                .chain(IMPLIED_HEADERS.iter().copied())
                .any(|name| name.eq_ignore_ascii_case(parameter.name)),
            "query" => endpoint.query_pairs().any(|(name, _)| name == parameter.name),
            _ => false,
        }
    }

    /// Why a binding cannot send this parameter as the provider expects it.
    fn obstacle(&self, parameter: &Parameter<'d>) -> Result<Option<String>, String> {
        let Parameter { name, location, details } = *parameter;
        let schema = self.document.follow(details.get("schema").unwrap_or(&EMPTY_OBJECT))?;
        let is = |kind| {
            text(schema, "type") == Some(kind)
                || list(schema, "type").iter().any(|each| each.as_str() == Some(kind))
        };
        let style = text(details, "style");
        let repeats_key = details
            .get("explode")
            .and_then(Json::as_bool)
            .unwrap_or(matches!(style, None | Some("form")));
        let why = match location {
            "path" | "query" if details.get("content").is_some() => "has its own encoding",
            "path" | "query" if is("object") || style == Some("deepObject") => "is an object",
            "path" if is("array") || !matches!(style, None | Some("simple")) => {
                "is not a plain value"
            }
            "query" if is("array") && !repeats_key => "is a delimited list",
            "path" | "query" => return Ok(None),
            _ => "no argument can set",
        };
        Ok(Some(format!("the {} parameter `{}`, which {why}", excerpt(location), excerpt(name))))
    }

    /// Returns the path, with any slot renamed whose name was taken.
    fn add_slots(
        &self,
        parameters: &[Parameter<'d>],
        converter: &mut Converter<'d>,
        arguments: &mut Arguments<'d>,
    ) -> Result<String, String> {
        let mut parts = self.path.split(['{', '}']);
        let mut path = parts.next().unwrap_or_default().to_owned();
        while let Some(slot) = parts.next() {
            let schema = match parameters.iter().find(|p| p.location == "path" && p.name == slot) {
                Some(parameter) => match self.obstacle(parameter)? {
                    Some(obstacle) => return Err(format!("it requires {obstacle}")),
                    None => self.schema(parameter.details, converter)?,
                },
                None => object([("type", string("string"))]),
            };
            let name = arguments.free_name(slot, "path");
            arguments.add(&name, schema, true);
            path = format!("{path}{{{name}}}{}", parts.next().unwrap_or_default());
        }
        Ok(path)
    }

    /// Returns the argument that is the whole body, unless its properties became arguments.
    fn add_body(
        &self,
        can_spread: bool,
        converter: &mut Converter<'d>,
        arguments: &mut Arguments<'d>,
    ) -> Result<Option<String>, String> {
        let body =
            self.document.follow(self.details.get("requestBody").unwrap_or(&EMPTY_OBJECT))?;
        let content = members(body, "content");
        let Some((first_type, _)) = content.first() else { return Ok(None) };
        let json = content
            .iter()
            .find(|(kind, _)| matches!(&*media_type(kind), "application/json" | "*/*"));
        let (_, json) = json
            .ok_or_else(|| format!("its body is {}, and only JSON is sent", excerpt(first_type)))?;
        let schema = converter
            .convert(self.document.follow(json.get("schema").unwrap_or(&EMPTY_OBJECT))?)?;
        if can_spread && arguments.can_absorb(&schema) {
            let required: BTreeSet<_> =
                list(&schema, "required").iter().filter_map(Json::as_str).collect();
            for (name, property) in members(&schema, "properties") {
                arguments.add(name, property.clone(), required.contains(&**name));
            }
            return Ok(None);
        }
        let name = arguments.free_name("body", "request");
        arguments.add(&name, described(schema, body), is_set(body, "required"));
        Ok(Some(name))
    }

    fn schema(
        &self,
        parameter: &'d Json<'d>,
        converter: &mut Converter<'d>,
    ) -> Result<Json<'d>, String> {
        let schema = self.document.follow(parameter.get("schema").unwrap_or(&EMPTY_OBJECT))?;
        Ok(described(converter.convert(schema)?, parameter))
    }

    fn description(&self) -> Option<String> {
        let parts =
            ["summary", "description"].map(|key| text(self.details, key).or(text(self.item, key)));
        let mut parts: Vec<_> =
            parts.into_iter().flatten().map(str::trim).filter(|part| !part.is_empty()).collect();
        parts.dedup();
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }
}

impl<'d> Arguments<'d> {
    fn add(&mut self, name: &str, schema: Json<'d>, required: bool) {
        self.taken.insert(name.to_lowercase());
        self.properties.push((name.to_owned().into(), schema));
        self.required.extend(required.then(|| string(name.to_owned())));
    }

    fn is_free(&self, name: &str) -> bool {
        !self.taken.contains(&name.to_lowercase())
    }

    fn free_name(&self, wanted: &str, qualifier: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.is_free(&name) {
            name = format!("{qualifier}_{name}");
        }
        name
    }

    fn can_absorb(&self, body: &Json) -> bool {
        let is_plain = |(keyword, value): &Member| {
            PLAIN_KEYWORDS.contains(&&**keyword)
                || (keyword == "additionalProperties" && value.as_bool() == Some(false))
        };
        let names: BTreeSet<_> =
            members(body, "properties").iter().map(|(name, _)| &**name).collect();
        !names.is_empty()
            && body.as_object().unwrap_or_default().iter().all(is_plain)
            && names.iter().all(|name| self.is_free(name))
            && list(body, "required")
                .iter()
                .all(|name| name.as_str().is_some_and(|name| names.contains(name)))
    }

    /// Closed, since an undeclared argument would travel to the provider too.
    fn into_schema(self) -> Vec<Member<'d>> {
        let mut schema =
            vec![("type".into(), string("object")), ("properties".into(), object(self.properties))];
        schema
            .extend((!self.required.is_empty()).then(|| ("required".into(), array(self.required))));
        schema.push(("additionalProperties".into(), node(Kind::Bool(false))));
        schema
    }
}

fn described<'d>(mut schema: Json<'d>, owner: &'d Json<'d>) -> Json<'d> {
    if let (Kind::Object(keywords), Some(description)) =
        (&mut schema.kind, text(owner, "description"))
    {
        set(keywords, "description", string(description));
    }
    schema
}
