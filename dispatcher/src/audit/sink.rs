//! The audit log's file or pipe. Every function here may block.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use rustix::event::{PollFd, PollFlags, poll};

const MAX_FILE_BATCH_BYTES: usize = 256 << 10;
/// Linux's `PIPE_BUF`: a writable pipe takes this much whole, and at once.
const MAX_PIPE_BATCH_BYTES: usize = 4096;

pub(super) struct Sink {
    log: Arc<LogFile>,
    is_regular_file: bool,
    /// The device and the inode.
    file_id: (u64, u64),
    /// The last write stopped inside a line.
    is_torn: bool,
}

pub(super) struct LogFile {
    file: File,
    path: Option<PathBuf>,
    directory_sync: Once,
}

impl Sink {
    pub(super) fn open(path: Option<&Path>) -> io::Result<Self> {
        let file = match path {
            Some(path) => File::options().append(true).create(true).mode(0o600).open(path)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let metadata = file.metadata()?;
        let is_regular_file = metadata.is_file();
        let log = LogFile { file, path: path.map(Path::to_owned), directory_sync: Once::new() };
        Ok(Self {
            log: Arc::new(log),
            is_regular_file,
            file_id: (metadata.dev(), metadata.ino()),
            is_torn: is_regular_file && path.is_some_and(ends_inside_a_line),
        })
    }

    /// Waits until the sink can take a batch, and returns that batch's maximum size. Lines for a
    /// full pipe thus stay in the queue, where one that times out can still be retracted.
    pub(super) fn wait_for_capacity(&self) -> usize {
        if self.is_regular_file {
            return MAX_FILE_BATCH_BYTES;
        }
        let mut descriptors = [PollFd::new(&self.log.file, PollFlags::OUT)];
        // The write reports whatever else is wrong.
        let _ = rustix::io::retry_on_intr(|| poll(&mut descriptors, None));
        MAX_PIPE_BATCH_BYTES
    }

    /// Leaves in `lines` what was not written.
    pub(super) fn write(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        self.follow_rotation()?;
        let mut file = &self.log.file;
        if self.is_torn {
            file.write_all(b"\n")?;
        }
        self.is_torn = false;
        while !lines.is_empty() {
            let byte_count = match file.write(lines) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                written => written?,
            };
            self.is_torn = lines.split_off(..byte_count).is_some_and(|done| !done.ends_with(b"\n"));
        }
        Ok(())
    }

    /// The file that the last write went to, unless that was a pipe or a device.
    pub(super) fn get_syncable_file(&self) -> Option<Arc<LogFile>> {
        self.is_regular_file.then(|| self.log.clone())
    }

    /// Events written to a file that was renamed or deleted would be lost to its readers.
    fn follow_rotation(&mut self) -> io::Result<()> {
        let Some(path) = &self.log.path else { return Ok(()) };
        if !fs::metadata(path).is_ok_and(|file| (file.dev(), file.ino()) == self.file_id) {
            *self = Self::open(Some(path))?;
        }
        Ok(())
    }
}

impl LogFile {
    pub(super) fn sync(&self) -> io::Result<()> {
        // A new file's name must be durable too. Not every directory can be opened or synced.
        self.directory_sync.call_once(|| {
            let path = self.path.as_deref().and_then(|path| path.canonicalize().ok());
            if let Some(directory) = path.as_deref().and_then(Path::parent) {
                let _ = File::open(directory).and_then(|directory| directory.sync_all());
            }
        });
        self.file.sync_data().or_else(|error| match error.kind() {
            // The file system cannot sync.
            io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => Ok(()),
            _ => Err(error),
        })
    }
}

/// As a crash or a full disk may leave a file.
fn ends_inside_a_line(path: &Path) -> bool {
    let mut last = [b'\n'];
    let read = File::open(path)
        .and_then(|file| file.read_at(&mut last, file.metadata()?.len().saturating_sub(1)));
    read.is_ok() && last != [b'\n']
}
