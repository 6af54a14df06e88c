//! The registry's files, open for a change. Only a valid registry is ever saved.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use toolshed_config::document::Source;
use toolshed_config::settings::Settings;
use toolshed_dispatcher::setup::{self, SetupError};
use toolshed_import::edit;
use toolshed_registry::model::Registry;

use crate::file;

pub(super) struct Files {
    pub(super) settings: Settings,
    sources: Vec<Source>,
    on_disk: Vec<Source>,
    /// Makes commands take turns, so that none undoes another's change.
    _turn: File,
}

impl Files {
    pub(super) fn open(config: &Path) -> anyhow::Result<Self> {
        let settings = setup::load_settings(config)?;
        let turn = File::open(config).and_then(|file| file.lock().map(|()| file));
        let _turn = turn.map_err(SetupError::file(config))?;
        let sources = setup::registry_sources(&settings.registry)?;
        Ok(Self { settings, on_disk: sources.clone(), sources, _turn })
    }

    /// The registry with the changes so far.
    pub(super) fn registry(&self) -> anyhow::Result<Registry> {
        Ok(Registry::load_for(&self.settings, &self.sources)?)
    }

    pub(super) fn declaring(&mut self, section: &str, name: &str) -> anyhow::Result<&mut Source> {
        let found = self.sources.iter_mut().find(|source| edit::declares(source, section, name));
        found.with_context(|| format!("no file declares `{name}`"))
    }

    /// Where a new provider goes: in a folder, a file of its own.
    pub(super) fn for_provider(&mut self, name: &str) -> anyhow::Result<&mut Source> {
        let registry = &*self.settings.registry;
        let path =
            if registry.is_dir() { registry.join(format!("{name}.json")) } else { registry.into() };
        if self.sources.iter().all(|source| source.path != path) {
            self.sources.push(Source { path: path.clone(), bytes: edit::EMPTY_REGISTRY.into() });
        }
        self.sources.iter_mut().find(|source| source.path == path).context("no registry file")
    }

    pub(super) fn save(self) -> anyhow::Result<Registry> {
        let registry =
            self.registry().context("nothing was changed, as the registry would be invalid")?;
        for source in self.sources.iter().filter(|source| !self.on_disk.contains(source)) {
            let before = self.on_disk.iter().find(|before| before.path == source.path);
            file::save(source, before)?;
        }
        Ok(registry)
    }
}
