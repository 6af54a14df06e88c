//! The JSON tree, MCP's wire types and its protocol revisions.

pub mod byte_scanner;
pub mod digest;
pub mod headers;
pub mod json;
pub mod text;
pub mod wire;
