//! Folders that smcc makes once and keeps, private to the user.

use std::env;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The folder for `key`, which `fill` makes if it does not hold `proof`. It appears whole or not
/// at all, however many processes ask at once.
pub fn folder(
    key: impl Hash,
    proof: &str,
    fill: impl Fn(&Path, &Path) -> std::io::Result<()>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let under = |root: PathBuf| -> Result<PathBuf> {
        let folder = private(&root)?.join(format!("{:016x}", hasher.finish()));
        if !folder.join(proof).exists() {
            let draft = tempfile::tempdir_in(&root)?;
            fill(draft.path(), &folder)?;
            // The rename fails if another process was faster, which is as good.
            let renamed = fs::rename(draft.path(), &folder);
            ensure!(renamed.is_ok() || folder.join(proof).exists(), "remove {}", folder.display());
        }
        Ok(folder)
    };
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).filter(|it| is_plain(it));
    cache.and_then(|cache| under(cache.join("smcc")).ok()).map_or_else(
        || {
            let root = std::path::absolute(env::temp_dir())?.join(format!("smcc-{}", user()));
            under(root.clone()).with_context(|| format!("cannot keep files in {}", root.display()))
        },
        Ok,
    )
}

/// Whether a path can stand in `PATH` and `LD_PRELOAD`, which have no quoting.
fn is_plain(path: &Path) -> bool {
    path.to_str().is_some_and(|text| !text.contains([' ', ':', '$']))
}

fn private(root: &Path) -> Result<&Path> {
    DirBuilder::new().recursive(true).mode(0o700).create(root)?;
    let metadata = root.symlink_metadata()?;
    ensure!(metadata.uid() == user() && metadata.mode() & 0o022 == 0, "others can write to it");
    Ok(root)
}

fn user() -> u32 {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}
