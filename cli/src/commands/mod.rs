//! One module for each subcommand.

pub(crate) mod approvals;
pub(crate) mod completions;
pub(crate) mod console;
pub(crate) mod credentials;
pub(crate) mod dispatcher;
pub(crate) mod envoy_config;
pub(crate) mod envoy_drain;
pub(crate) mod explain;
pub(crate) mod init;
pub(crate) mod login;
pub(crate) mod mcp;
pub(crate) mod registry;
pub(crate) mod run;
pub(crate) mod schema;
pub(crate) mod token;
pub(crate) mod trust;
pub(crate) mod up;
pub(crate) mod validate;
