//! What smcc writes for people and tools to read.

use std::fs::Permissions;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
pub use smcc_recording::demangle;

/// What the line starts with that tells why smcc has failed.
pub const ERROR: &str = "smcc: error: ";
pub const BYTE_ORDER_MARK: &str = "\u{FEFF}";

/// Whether `--kernel` chooses this one, by its name, mangled or not.
pub fn names_kernel(regex: &regex::Regex, kernel: &str) -> bool {
    regex.is_match(kernel) || regex.is_match(&demangle(kernel))
}

/// What stands between the quotes in C. A path can hold any byte, and an octal escape can stand for
/// any.
pub fn c_string(path: &Path) -> String {
    path.as_os_str().as_encoded_bytes().iter().map(|it| format!("\\{it:03o}")).collect()
}

/// Writes a tool's output as the tool itself would, from its start. `-` is standard output.
pub fn write_file<P: AsRef<[u8]>>(path: &Path, pieces: impl IntoIterator<Item = P>) -> Result<()> {
    let fill = |sink: &mut dyn Write| write_pieces(pieces, sink);
    let write = || {
        if path == Path::new("-") {
            return write_buffered(std::io::stdout().lock(), fill);
        }
        // A rename would replace a link, a pipe or a device instead of writing to it.
        if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
            return write_buffered(std::fs::File::create(path)?, fill);
        }
        replace_file(path, fill)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_pieces<P: AsRef<[u8]>>(
    pieces: impl IntoIterator<Item = P>,
    sink: &mut dyn Write,
) -> Result<()> {
    Ok(pieces.into_iter().try_for_each(|it| sink.write_all(it.as_ref()))?)
}

/// Writes a plain file whole or not at all.
pub fn replace_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut draft = draft_beside(path)?;
    write_buffered(&mut draft, fill)?;
    draft.persist(path)?;
    Ok(())
}

pub fn write_buffered(
    sink: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut sink = BufWriter::with_capacity(1 << 20, sink);
    fill(&mut sink)?;
    Ok(sink.flush()?)
}

/// A temporary file that can be renamed to `path`.
pub fn draft_beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |it| it.permissions());
    tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(path))
}
