//! The catalogue as an agent under a profile sees it: one server's tools, under that server's names.

use toolshed_mcp::json::ObjectWriter;
use toolshed_mcp::wire::Era;

use super::{Catalogue, Contract, LIST_TTL_MS};
use crate::caller::Caller;
use crate::narrowing::Narrowing;

impl Catalogue {
    pub fn narrowed_list(&self, caller: &Caller, narrowing: &Narrowing, era: Era) -> String {
        let mut tools = self.narrowed(caller, narrowing);
        tools.retain(|(name, _)| narrowing.tools.verdict(name).allowed);
        let listings = tools.iter().map(|(name, tool)| tool.listing_as(name, era));
        toolshed_mcp::wire::cacheable_result(
            ObjectWriter::default().array("tools", listings),
            era,
            LIST_TTL_MS,
        )
    }

    /// The granted tool that the profile's server knows by `name`, whether or not its lists allow it.
    pub fn narrowed_tool(
        &self,
        caller: &Caller,
        narrowing: &Narrowing,
        name: &str,
    ) -> Option<&Contract> {
        let mut tools = self.narrowed(caller, narrowing).into_iter();
        tools.find(|(own_name, _)| *own_name == name).map(|(_, tool)| tool)
    }

    /// Where the registry offers one tool under several names, the first that is granted counts.
    fn narrowed(&self, caller: &Caller, narrowing: &Narrowing) -> Vec<(&str, &Contract)> {
        let Some(server) = narrowing.admitted_server() else { return Vec::new() };
        let (granted, mut seen) = (self.visible_to(caller), ahash::AHashSet::new());
        let named = granted.iter().filter_map(|&number| {
            let tool = self.numbered(number)?;
            let origin = tool.origin.as_ref().filter(|origin| origin.server == server)?;
            seen.insert(&origin.name).then_some((origin.name.as_str(), tool))
        });
        named.collect()
    }
}
