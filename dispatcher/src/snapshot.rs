//! One revision of the registry, with the live state of its providers and tools.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use toolshed_config::settings::Settings;
use toolshed_filter::link::Published;
use toolshed_policy::inspect::Checks;
use toolshed_registry::model::{Registry, Tool};

use crate::clock::wall_clock_ms;
use crate::limits::slots::{SlotTable, Slots};
use crate::setup::SetupError;
use crate::upstream::Upstream;

pub struct Snapshot {
    pub(crate) registry: Registry,
    pub(crate) published: Published,
    providers: HashMap<String, LiveProvider>,
    tool_slots: HashMap<String, Arc<Slots>>,
    /// Why a provider could not be set up, as when its credential is missing.
    provider_errors: BTreeMap<String, SetupError>,
    /// The tools of those providers. They are neither in `registry` nor listed.
    unavailable_tools: BTreeMap<String, Tool>,
    slot_table: SlotTable,
}

struct LiveProvider {
    upstream: Arc<Upstream>,
    bulkhead: Arc<Slots>,
}

/// All that is needed to call one tool.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) tool: &'a Tool,
    pub(crate) tool_slots: Option<&'a Slots>,
    pub(crate) upstream: &'a Upstream,
    pub(crate) bulkhead: &'a Slots,
}

impl Snapshot {
    /// Connections, sessions and slots in use carry over from `previous`. A provider that cannot be
    /// set up stops start-up, but after a reload it is only unavailable.
    pub(crate) fn new(
        mut registry: Registry,
        settings: &Settings,
        previous: Option<&Self>,
    ) -> Result<Self, SetupError> {
        let (mut upstreams, mut provider_errors) = (Vec::new(), BTreeMap::new());
        for (name, provider) in &registry.providers {
            let before = previous.and_then(|previous| previous.providers.get(name));
            let upstream = match before.map(|before| &before.upstream) {
                Some(unchanged) if unchanged.provider == *provider => Ok(unchanged.clone()),
                _ => Upstream::new(provider.clone(), settings).map(Arc::new),
            };
            match upstream {
                Ok(upstream) => upstreams.push(upstream),
                Err(error) => drop(provider_errors.insert(name.clone(), error)),
            }
        }
        if previous.is_none() && !provider_errors.is_empty() {
            let name_error = |(name, error)| SetupError::Provider(name, Box::new(error));
            return Err(SetupError::Several(provider_errors.into_iter().map(name_error).collect()));
        }
        let unavailable_tools;
        (unavailable_tools, registry.tools) = std::mem::take(&mut registry.tools)
            .into_iter()
            .partition(|(_, tool)| provider_errors.contains_key(&tool.provider.name));
        let (checks, page_size) = (Checks::from_settings(settings), settings.limits.list_page_size);
        let published =
            Published::new(registry.get_catalogue_source(), &checks, page_size, wall_clock_ms())
                .map_err(|error| SetupError::unusable("the catalogue", error))?;

        // Nothing can fail from here, so limits in use may now change.
        let mut slot_table = previous.map(|it| it.slot_table.carry_over()).unwrap_or_default();
        let providers = upstreams.into_iter().map(|upstream| {
            let (name, limit) = (upstream.provider.name.clone(), upstream.provider.max_concurrency);
            let bulkhead = slot_table.set_limit(&format!("provider:{name}"), limit);
            (name, LiveProvider { upstream, bulkhead })
        });
        let providers = providers.collect();
        let tool_slots = registry.tools.iter().filter_map(|(name, tool)| {
            let limit = tool.max_concurrency?.get();
            Some((name.clone(), slot_table.set_limit(&format!("tool:{name}"), limit)))
        });
        Ok(Self {
            providers,
            tool_slots: tool_slots.collect(),
            provider_errors,
            unavailable_tools,
            slot_table,
            published,
            registry,
        })
    }

    /// Each provider, with its bulkhead.
    pub fn providers(&self) -> impl Iterator<Item = (&Upstream, &Slots)> {
        self.providers.values().map(|live| (&*live.upstream, &*live.bulkhead))
    }

    pub(crate) fn list_provider_errors(&self) -> impl Iterator<Item = (&String, &SetupError)> {
        self.provider_errors.iter()
    }

    /// Whether an unavailable provider could be set up now.
    pub(crate) fn has_recovered_provider(&self, settings: &Settings) -> bool {
        let names = self.provider_errors.keys();
        let mut providers = names.filter_map(|name| self.registry.providers.get(name));
        providers.any(|provider| Upstream::new(provider.clone(), settings).is_ok())
    }

    pub(crate) fn find_unavailable_tool(&self, name: &str) -> Option<&Tool> {
        self.unavailable_tools.get(name)
    }

    pub(crate) fn target(&self, name: &str) -> Option<Target<'_>> {
        let tool = self.registry.tools.get(name)?;
        let LiveProvider { upstream, bulkhead } = self.providers.get(&tool.provider.name)?;
        let tool_slots =
            tool.max_concurrency.and_then(|_| self.tool_slots.get(name)).map(Arc::as_ref);
        Some(Target { tool, tool_slots, upstream, bulkhead })
    }
}
