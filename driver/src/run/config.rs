//! The config file, which has a table of options for each tenant's name.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::options::Options;
use crate::cache;

const MOST_BYTES: usize = 1 << 20;

pub fn options_of(name: &str) -> Result<Options> {
    let Some(path) = path() else { return Ok(Options::default()) };
    Ok(read(&path)?.remove(name).unwrap_or_default())
}

/// Only a file that the user has named must exist.
fn path() -> Option<PathBuf> {
    let named = env::var_os("SMCC_CONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
    let usual = cache::base_folder("XDG_CONFIG_HOME", ".config");
    named.or(usual.map(|it| it.join("smcc/tenants.toml")).filter(|it| it.exists()))
}

fn read(path: &Path) -> Result<HashMap<String, Options>> {
    let text = String::from_utf8(crate::read::file(path, MOST_BYTES)?);
    let text = text.with_context(|| format!("cannot read {} as text", path.display()))?;
    toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |it| it.start));
        let line = 1 + before.filter(|&it| it == b'\n').count();
        anyhow!("{}:{line}: {}", path.display(), error.message())
    })
}
