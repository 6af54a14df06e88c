//! The sessions of a single replica: a table in memory, written through to one file for each.
//!
//! A file holds the record, and its modification time is the session's last use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use lru::LruCache;

use super::{ENDED, ENDED_RETENTION, EVICTION_BATCH, Eviction, EvictionPolicy, Row};
use crate::store::state_dir;

pub(crate) struct LocalTable {
    directory: Option<PathBuf>,
    is_loaded: bool,
    has_warned: bool,
    /// Each key's record, and the time of its last use.
    open: LruCache<String, (String, u64)>,
    /// The time of each key's eviction.
    ended: LruCache<String, u64>,
}

impl LocalTable {
    pub(super) fn new(directory: Option<PathBuf>) -> Self {
        let (open, ended) = (LruCache::unbounded(), LruCache::unbounded());
        Self { directory, is_loaded: false, has_warned: false, open, ended }
    }

    pub(super) fn load_once(&mut self) {
        if std::mem::replace(&mut self.is_loaded, true) {
            return;
        }
        let entries = self.directory.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut files: Vec<_> = entries.filter_map(|entry| read_file(&entry.path())).collect();
        files.sort();
        for (time_ms, (key, record)) in files {
            if record == ENDED {
                self.ended.put(key, time_ms);
            } else {
                self.open.put(key, (record, time_ms));
            }
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<String> {
        let open = self.open.peek(key).map(|(record, _)| record.clone());
        open.or_else(|| self.ended.contains(key).then(|| ENDED.to_owned()))
    }

    pub(super) fn swap(
        &mut self,
        row: Row,
        expected: Option<String>,
        now_ms: u64,
    ) -> Option<String> {
        match self.open.peek(&row.0) {
            Some((current, _)) if Some(current) != expected.as_ref() => Some(current.clone()),
            _ => {
                self.store(row, now_ms);
                None
            }
        }
    }

    pub(super) fn touch(&mut self, rows: Vec<Row>, now_ms: u64) -> Vec<Row> {
        let is_stale = |(key, record): &Row| self.get(key).is_some_and(|stored| stored != *record);
        let (stale, current): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_stale);
        current.into_iter().for_each(|row| self.store(row, now_ms));
        stale
    }

    pub(super) fn evict(&mut self, policy: EvictionPolicy, now_ms: u64) -> Eviction {
        let get_age = |time_ms: u64| Duration::from_millis(now_ms.saturating_sub(time_ms));
        let mut evicted = Vec::new();
        while evicted.len() < EVICTION_BATCH
            && let Some(idle) = self.open.peek_lru().map(|(_, (_, used_ms))| get_age(*used_ms))
            && idle >= policy.min_idle
            && (idle >= policy.idle_timeout || self.open.len() > policy.max_sessions)
            && let Some((key, (record, _))) = self.open.pop_lru()
        {
            self.write_file(&key, ENDED);
            self.ended.put(key.clone(), now_ms);
            evicted.push((key, record));
        }
        while let Some(age) = self.ended.peek_lru().map(|(_, ended_ms)| get_age(*ended_ms))
            && (age >= ENDED_RETENTION || self.ended.len() > policy.max_sessions)
            && let Some((key, _)) = self.ended.pop_lru()
        {
            if let Some(directory) = &self.directory {
                let _ = fs::remove_file(directory.join(key));
            }
        }
        Eviction { evicted, open_count: self.open.len() }
    }

    pub(super) fn list_recent(&self, count: usize) -> Vec<Row> {
        self.open
            .iter()
            .take(count)
            .map(|(key, (record, _))| (key.clone(), record.clone()))
            .collect()
    }

    fn store(&mut self, (key, record): Row, now_ms: u64) {
        self.write_file(&key, &record);
        self.ended.pop(&key);
        self.open.put(key, (record, now_ms));
    }

    /// A failure costs only the sessions' survival of a restart, so calls go on.
    fn write_file(&mut self, key: &str, record: &str) {
        let Some(directory) = &self.directory else { return };
        if let Err(error) = overwrite_file(directory, key, record)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let directory = directory.display();
            tracing::warn!(
                "sessions will not survive a restart: cannot write to {directory}: {error}"
            );
        }
    }
}

/// The file is not truncated first, so a crash while a record is rewritten cannot empty it.
fn overwrite_file(directory: &Path, name: &str, record: &str) -> io::Result<()> {
    state_dir::create_folder(directory)?;
    let mut options = File::options();
    let mut file = options.write(true).create(true).mode(0o600).open(directory.join(name))?;
    file.write_all(record.as_bytes())?;
    file.set_len(record.len() as u64)
}

fn read_file(path: &Path) -> Option<(u64, Row)> {
    let modified = path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    let row = (path.file_name()?.to_str()?.to_owned(), fs::read_to_string(path).ok()?);
    Some((modified.as_millis() as u64, row))
}
