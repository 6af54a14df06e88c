//! Ready-made values, for unit tests and fuzz targets.

use serde_json::{Value, json};
use toolshed_config::fixtures::source;

use crate::model::Registry;

/// A registry of `tools`, each given an MCP provider and whichever required keys it lacks.
pub fn registry(mut tools: Value) -> Registry {
    for tool in tools.as_object_mut().unwrap().values_mut() {
        let tool = tool.as_object_mut().unwrap();
        tool.entry("provider").or_insert(json!("p"));
        tool.entry("risk").or_insert(json!("read"));
        tool.entry("input_schema").or_insert(json!({ "type": "object" }));
    }
    let provider =
        json!({ "transport": "mcp", "endpoint": "http://p/", "network_scope": "internal" });
    let file = json!({ "version": 1, "providers": { "p": provider }, "tools": tools });
    let sources = [source("r.json", &file.to_string())];
    Registry::load(&sources, Default::default(), &Default::default()).unwrap()
}
