//! The catalogue: what the filter knows of the registry, and the answers that it gives from it.

mod builtin;
mod contract;
mod narrowed;

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
pub use builtin::Builtin;
pub use contract::Contract;
use serde::{Deserialize, Serialize};
use toolshed_mcp::json::{Json, ObjectWriter};
use toolshed_mcp::wire::{Era, RpcError};

use crate::caller::Caller;
use crate::grants::Subject;
use crate::inspect::Checks;
use crate::search::{Document, Index};

const CURSOR_PREFIX: &str = "after:";
const MAX_CACHED_BYTES: usize = 16 << 20;
const LIST_TTL_MS: &str = "10000";

#[derive(Default)]
pub struct Catalogue {
    pub checks: Rc<Checks>,
    page_size: usize,
    /// In order of name. A tool's number is its position here.
    tools: Vec<Contract>,
    by_agent: Holders,
    by_group: Holders,
    by_scope: Holders,
    compact_agents: AHashSet<String>,
    index: Index,
    builtin_schemas: builtin::Schemas,
    pages: RefCell<PageCache>,
}

/// For each name, the numbers of the tools granted to it, ascending.
type Holders = AHashMap<String, Vec<u32>>;

/// Each distinct page is serialized once, however many agents see it.
#[derive(Default)]
struct PageCache {
    pages: AHashMap<(PageShape, Vec<u32>), Rc<str>>,
    bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PageShape {
    era: Era,
    builtins: &'static [Builtin],
    is_last: bool,
}

impl Catalogue {
    pub fn tool(&self, name: &str) -> Option<&Contract> {
        let position = self.tools.binary_search_by(|tool| tool.name.as_str().cmp(name));
        self.tools.get(position.ok()?)
    }

    /// The result of `tools/list`. A cursor names the last tool sent, so any replica can go on from it.
    pub fn list(
        &self,
        caller: &Caller,
        era: Era,
        cursor: Option<&Json>,
    ) -> Result<Rc<str>, RpcError> {
        let after = cursor.filter(|cursor| !cursor.is_null()).map(|cursor| {
            let name = cursor.as_str().and_then(|cursor| cursor.strip_prefix(CURSOR_PREFIX));
            name.ok_or_else(|| RpcError::invalid_params("Invalid cursor; list from the start."))
        });
        let after = after.transpose()?;
        let compact = self.compact_agents.contains(&caller.agent);
        let visible = if compact { Cow::default() } else { self.visible_to(caller) };
        let was_sent =
            |&number: &u32| self.numbered(number).map(|tool| tool.name.as_str()) <= after;
        let unsent = visible.get(visible.partition_point(was_sent)..).unwrap_or_default();
        let (page, rest) = unsent.split_at_checked(self.page_size).unwrap_or((unsent, &[]));
        let builtins = match (compact, after, page) {
            (true, None, _) => Builtin::COMPACT_LISTING,
            (false, None, [_, ..]) => Builtin::DISCOVERY,
            _ => &[],
        };
        Ok(self.page(PageShape { era, builtins, is_last: rest.is_empty() }, page))
    }

    fn page(&self, shape: PageShape, numbers: &[u32]) -> Rc<str> {
        let mut cache = self.pages.borrow_mut();
        let key = (shape, numbers.to_vec());
        if let Some(page) = cache.pages.get(&key) {
            return page.clone();
        }
        if cache.bytes > MAX_CACHED_BYTES {
            *cache = PageCache::default();
        }
        let page = self.render(shape, numbers);
        cache.bytes += page.len();
        cache.pages.insert(key, page.clone());
        page
    }

    fn render(&self, PageShape { era, builtins, is_last }: PageShape, numbers: &[u32]) -> Rc<str> {
        let tools = numbers.iter().filter_map(|&number| self.numbered(number));
        let last = tools.clone().next_back().filter(|_| !is_last);
        let cursor = last.map(|tool| format!("{CURSOR_PREFIX}{}", tool.name));
        let builtins = builtins.iter().map(|builtin| builtin.listing());
        let page = ObjectWriter::default()
            .array("tools", tools.map(|tool| tool.listing(era)).chain(builtins))
            .string_if("nextCursor", cursor.as_deref());
        toolshed_mcp::wire::cacheable_result(page, era, LIST_TTL_MS).into()
    }

    /// The numbers of the tools granted to `caller`, ascending.
    fn visible_to(&self, caller: &Caller) -> Cow<'_, [u32]> {
        let mut lists = caller.subjects().filter_map(|subject| match subject {
            Subject::Agent(name) => self.by_agent.get(name),
            Subject::Group(name) => self.by_group.get(name),
            Subject::Scope(name) => self.by_scope.get(name),
        });
        let mut visible = Cow::from(lists.next().map_or(&[][..], Vec::as_slice));
        lists.for_each(|list| visible.to_mut().extend(list));
        if let Cow::Owned(merged) = &mut visible {
            merged.sort();
            merged.dedup();
        }
        visible
    }

    fn numbered(&self, number: u32) -> Option<&Contract> {
        self.tools.get(number as usize)
    }

    pub fn add(&mut self, piece: Piece<Contract>) {
        match piece {
            Piece::Head { checks, page_size, compact_agents } => {
                self.checks = Rc::new(checks);
                self.page_size = page_size;
                self.compact_agents.extend(compact_agents);
            }
            Piece::Tools(tools) => tools.into_iter().for_each(|tool| self.add_tool(tool)),
        }
    }

    fn add_tool(&mut self, tool: Contract) {
        let number = self.tools.len() as u32;
        for subject in tool.grants.iter().flat_map(|grant| grant.subjects()) {
            let (holders, name) = match subject {
                Subject::Agent(name) => (&mut self.by_agent, name),
                Subject::Group(name) => (&mut self.by_group, name),
                Subject::Scope(name) => (&mut self.by_scope, name),
            };
            let granted = holders.entry(name.to_owned()).or_default();
            if granted.last() != Some(&number) {
                granted.push(number);
            }
        }
        let schema = tool.input_schema.text().parse();
        let properties = schema.as_ref().and_then(|schema| schema.get("properties")?.as_object());
        let parameters: Vec<_> =
            properties.into_iter().flatten().map(|(name, _)| &**name).collect();
        self.index.add(&Document {
            name: &tool.name,
            title: tool.title.as_deref().unwrap_or_default(),
            description: tool.description.as_deref().unwrap_or_default(),
            tags: &tool.tags,
            parameters: &parameters,
        });
        drop(schema);
        self.tools.push(tool);
    }
}

/// A part of the catalogue, as it travels to the filter.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece<Tool> {
    Head { checks: Checks, page_size: usize, compact_agents: Vec<String> },
    Tools(Vec<Tool>),
}

/// What a catalogue is built from.
pub struct CatalogueSource<'a> {
    /// In order of name.
    pub contracts: Vec<&'a Contract>,
    pub compact_agents: Vec<String>,
    pub revision: &'a str,
}
