//! Gets the PTX of an input, which may be LLVM IR.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::lower;
use crate::binary::MAX_BYTES;
use crate::read;
use crate::text::BYTE_ORDER_MARK;

pub struct Input {
    /// As messages give it.
    pub name: String,
    text: String,
}

impl Input {
    pub fn read(path: &Path, gpu: Option<&str>) -> Result<Self> {
        if is_ir(path) {
            let name = path.display().to_string();
            return Ok(Self { name, text: lower::apart(path, gpu)? });
        }
        let (name, bytes) = if path == Path::new("-") {
            ("<stdin>".to_owned(), read::standard_input(MAX_BYTES)?)
        } else {
            (path.display().to_string(), read::file(path, MAX_BYTES)?)
        };
        let text = ptx_in(bytes).with_context(|| format!("cannot read {name} as PTX text"))?;
        Ok(Self { name, text })
    }

    /// ptxas refuses a byte-order mark.
    pub fn ptx(&self) -> &str {
        self.text.trim_start_matches(BYTE_ORDER_MARK)
    }
}

/// ptxas also refuses the NUL with which NVRTC ends its PTX.
fn ptx_in(mut bytes: Vec<u8>) -> Result<String> {
    let end = memchr::memchr(0, &bytes).unwrap_or(bytes.len());
    let is_padding = |it: &u8| *it == 0 || it.is_ascii_whitespace();
    ensure!(bytes[end..].iter().all(is_padding), "it is binary, with a NUL at byte {end}");
    bytes.truncate(end);
    Ok(String::from_utf8(bytes)?)
}

pub fn is_ir(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("ll") || it.eq_ignore_ascii_case("bc"))
}
