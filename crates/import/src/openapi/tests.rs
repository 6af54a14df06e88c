use serde_json::{Value, json};
use toolshed_registry::fixtures::registry;
use toolshed_registry::model::Registry;
use toolshed_testing::test;

use super::*;
use crate::draft::Plan;

fn draft(path: &str, item: Value, schemas: Value) -> Result<Value, String> {
    named_draft(path, item, schemas).map(|(_, entry)| entry)
}

/// The entry drafted for a document's one operation, or the reason for skipping it.
fn named_draft(path: &str, item: Value, schemas: Value) -> Result<(String, Value), String> {
    let text = json!({ "openapi": "3.0.3", "paths": { path: item }, "components": { "schemas": schemas } }).to_string();
    let provider = registry(json!({})).providers["p"].clone();
    let offers = Document::parse(text.as_bytes())?.offers(&provider)?;
    let plan = Plan::new(&Registry::default(), "p", "", &offers);
    let (name, entry) = plan.entries().pop().ok_or_else(|| plan.skipped[0].reason.clone())?;
    Ok((name.into_owned(), serde_json::from_str(&entry.compact()).unwrap()))
}

fn post(schema: Value) -> Value {
    json!({ "post": { "requestBody": { "required": true, "content": { "application/json": { "schema": schema } } } } })
}

#[test]
fn schemas_become_json_schema_for_a_request() {
    let cases = [
        (
            json!({ "type": "string", "nullable": true, "enum": ["a"] }),
            json!({ "type": ["string", "null"], "enum": ["a", null] }),
        ),
        (
            json!({ "allOf": [{}], "nullable": true }),
            json!({ "anyOf": [{ "allOf": [{}] }, { "type": "null" }] }),
        ),
        (
            json!({ "minimum": 1, "exclusiveMinimum": true, "x-y": 1 }),
            json!({ "exclusiveMinimum": 1 }),
        ),
        (json!({ "example": { "$ref": "data" } }), json!({ "examples": [{ "$ref": "data" }] })),
        (
            json!({ "properties": { "id": { "readOnly": true }, "nullable": {} }, "required": ["id"] }),
            json!({ "properties": { "nullable": {} }, "required": [] }),
        ),
    ];
    for (given, expected) in cases {
        let entry = draft("/a", post(json!({ "properties": { "p": given } })), json!({})).unwrap();
        assert_eq!(entry["input_schema"]["properties"]["p"], expected);
    }
}

#[test]
fn an_operation_id_in_another_script_gives_way_to_the_route() {
    for (id, expected) in [("listPets", "listPets"), ("获取宠物", "GET_pets")] {
        let item = json!({ "get": { "operationId": id } });
        assert_eq!(named_draft("/pets", item, json!({})).unwrap().0, expected);
    }
}

#[test]
fn a_recursive_schema_refers_to_its_own_definition() {
    let node = json!({ "$ref": "#/components/schemas/Node" });
    let schemas = json!({ "Node": { "properties": { "next": node } }, "Unused": {} });
    let schema = &draft("/a", post(node), schemas).unwrap()["input_schema"];
    let next = json!({ "next": { "$ref": "#/$defs/Node" } });
    assert_eq!(schema["properties"], next);
    assert_eq!(schema["$defs"], json!({ "Node": { "properties": next } }));
}

#[test]
fn clashing_names_each_get_an_argument() {
    let mut item = post(json!({ "properties": { "id": {} } }));
    item["parameters"] = json!([
        { "name": "id", "in": "path", "schema": { "type": "integer" } },
        { "name": "id", "in": "query", "schema": { "type": "boolean" } },
    ]);
    item["post"]["parameters"] =
        json!([{ "name": "id", "in": "query", "schema": { "type": "string" } }]);
    let entry = draft("/a/{id}", item, json!({})).unwrap();
    assert_eq!(entry["http"], json!({ "method": "POST", "path": "/a/{path_id}", "body": "body" }));
    assert_eq!(
        entry["input_schema"]["properties"],
        json!({ "id": { "type": "string" }, "path_id": { "type": "integer" }, "body": { "properties": { "id": {} } } })
    );
}

#[test]
fn what_a_binding_cannot_say_is_skipped_with_its_reason() {
    let requiring = |location, schema| json!({ "get": { "parameters": [{ "name": "n", "in": location, "required": true, "explode": false, "schema": schema }] } });
    let cases = [
        (
            json!({ "post": { "requestBody": { "content": { "multipart/form-data": {} } } } }),
            "multipart",
        ),
        (json!({ "trace": {} }), "TRACE"),
        (json!({ "get": { "servers": [{ "url": "https://other.example" }] } }), "another address"),
        (requiring("header", json!({})), "header parameter `n`"),
        (requiring("query", json!({ "type": "array" })), "delimited list"),
        (post(json!({ "$ref": "other.yaml#/A" })), "not in this document"),
        (post(json!({ "$ref": "#/nothing" })), "leads nowhere"),
        (post(json!({ "items": { "$ref": "#/components/schemas/Loop" } })), "circle"),
        (post(json!({ "type": "file" })), "not a valid schema"),
    ];
    for (item, reason) in cases {
        let schemas = json!({ "Loop": { "$ref": "#/components/schemas/Loop" } });
        let given = draft("/a", item, schemas).unwrap_err();
        assert!(given.contains(reason), "{given}");
    }
}
