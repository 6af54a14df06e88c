//! A call's arguments. The filter has parsed them, and most calls can pass them on unread.

use std::sync::OnceLock;

use toolshed_filter::link::Admitted;
use toolshed_mcp::json::Json;
use toolshed_policy::refusal::Refusal;

use crate::net::Fault;

pub(crate) struct Arguments<'a> {
    pub(crate) text: &'a str,
    tree: OnceLock<Option<Json<'a>>>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn of(admitted: &'a Admitted) -> Result<Self, Refusal> {
        let text = simdutf8::basic::from_utf8(&admitted.arguments).map_err(|_| unsendable())?;
        Ok(Self { text, tree: OnceLock::new() })
    }

    pub(crate) fn tree(&self) -> Result<&Json<'a>, Refusal> {
        self.tree.get_or_init(|| Json::parse(self.text).ok()).as_ref().ok_or_else(unsendable)
    }

    /// A tree may take many times the memory of its text, so it is not kept while a call waits.
    pub(crate) fn drop_tree(&mut self) {
        self.tree.take();
    }
}

fn unsendable() -> Refusal {
    Fault::Unsendable.refuse_unexecuted()
}
