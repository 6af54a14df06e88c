//! What commands print, and what they ask of a person.

use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use toolshed_mcp::text::{visible, without_bom};

/// More than a gateway takes, so that a longer secret is refused rather than cut.
const MAX_SECRET_BYTES: u64 = 32 << 10;

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone.
pub(crate) fn print(line: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Prints one line in which others' text can neither move the cursor nor start another line.
pub(crate) fn say(line: impl Display) -> io::Result<()> {
    print(visible(&line.to_string()))
}

pub(crate) fn shown(path: &Path) -> String {
    visible(&path.to_string_lossy())
}

/// Whether a person would see a question, and could answer it.
pub(crate) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// From a hidden prompt, or else from standard input.
pub(crate) fn read_secret(prompt: &str) -> io::Result<String> {
    let typed = if io::stdin().is_terminal() {
        rpassword::prompt_password(prompt)?
    } else {
        io::read_to_string(io::stdin().take(MAX_SECRET_BYTES))?
    };
    Ok(without_bom(&typed).to_owned())
}
