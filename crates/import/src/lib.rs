//! Drafts of registry entries, from MCP servers and OpenAPI documents, and edits of registry files.

pub mod draft;
pub mod edit;
pub mod openapi;
mod pretty_print;
mod tree;
mod yaml;
