//! Whether a refused call's tool ran.

/// Whether a refused call's tool ran, which tells an agent whether a retry is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "snake_case")]
pub enum ExecutionStatus {
    NotExecuted,
    Unknown,
    Executed,
}

impl ExecutionStatus {
    pub const META_KEY: &str = "toolshed/execution_status";
}
