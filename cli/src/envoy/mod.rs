//! Configuring and running Envoy.

mod admin;
mod bootstrap;
mod clusters;
mod connection_limit;
pub(crate) mod lifetime;
mod process;
mod proxy;

pub(crate) use admin::Admin;
pub(crate) use bootstrap::{Wiring, bootstrap};
pub(crate) use process::{Envoy, RunFolder};
pub(crate) use proxy::{leaf_secret, proxy_bootstrap};
use serde_json::{Value, json};

pub(crate) const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/filter.wasm"));

/// An extension, under its name and the type of its configuration.
fn extension(name: &str, kind: &str, config: Value) -> Value {
    json!({ "name": name, "typed_config": typed(kind, config) })
}

fn typed(kind: &str, config: Value) -> Value {
    merged(json!({ "@type": format!("type.googleapis.com/{kind}") }), config)
}

fn merged(mut base: Value, more: Value) -> Value {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}

/// Lets a configuration be written with optional parts as `null`.
fn drop_nulls(config: &mut Value) {
    match config {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

fn seconds(duration: std::time::Duration) -> String {
    format!("{}s", duration.as_secs())
}
