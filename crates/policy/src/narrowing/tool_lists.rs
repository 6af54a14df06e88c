//! Which of a server's tools may run.

use serde::{Deserialize, Serialize};
use toolshed_config::document::Place;

pub const ANY_TOOL: &str = "*";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolLists {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub allowed: bool,
    pub decided_by: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    AllowTools,
    DenyTools,
    Default,
}

impl ToolLists {
    pub fn allowing_all() -> Self {
        Self { allow: vec![ANY_TOOL.into()], deny: Vec::new() }
    }

    pub fn verdict(&self, tool: &str) -> Verdict {
        let names =
            |list: &[String]| list.iter().any(|listed| listed == tool || listed == ANY_TOOL);
        let decided_by = match (names(&self.deny), names(&self.allow)) {
            (true, _) => Basis::DenyTools,
            (false, true) => Basis::AllowTools,
            (false, false) => Basis::Default,
        };
        Verdict { allowed: decided_by == Basis::AllowTools, decided_by }
    }

    /// Every tool that either list names.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        self.allow.iter().chain(&self.deny).map(String::as_str).filter(|name| *name != ANY_TOOL)
    }

    pub fn check(&self, place: &Place) {
        // Either mistake, in `deny_tools`, would quietly deny nothing.
        let is_name =
            |name: &String| name == ANY_TOOL || !name.contains('*') && name.trim() == name;
        for (key, list) in [("allow_tools", &self.allow), ("deny_tools", &self.deny)] {
            place.at(key).complain_if(
                !list.iter().all(is_name),
                "each must be a whole name with no space around it, or \"*\" alone",
            );
        }
    }
}
