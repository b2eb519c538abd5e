//! What `--probe` names: a built-in or a file, and then options, with commas between.
//!
//! ```text
//! mine.bpf.c,program=count,set=threshold=100,size=events=1M,allow-exit
//! ```

use std::ops::RangeInclusive;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use smcc_bpf::{Object, Options, limits};
use smcc_passes::probe::Probe;

use crate::scratch::Scratch;
use crate::{cache, process, stderr};

pub const HEADER: &str = include_str!("../../../passes/probes/smcc.h");
pub const FLAGS: &str = include_str!("../../../passes/probes/compile_flags.txt");
const CLANG_RELEASES: RangeInclusive<u32> = 14..=40;

/// The name and the object of each file in `passes/probes/`, which the build script has compiled.
const BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The built-in's, or the file's without its folder and its ending.
    pub name: String,
    pub object: Vec<u8>,
    pub options: Options,
}

impl Source {
    #[cfg(test)]
    pub fn read(spec: &str) -> Result<Self> {
        Self::read_noting(spec, &mut Vec::new())
    }

    /// Reads its file, and compiles that if it is C. Adds to `files` all that it reads, headers
    /// too.
    pub fn read_noting(spec: &str, files: &mut Vec<PathBuf>) -> Result<Self> {
        let (origin, mut source) = (split(spec).0, Self::with_object(spec, Vec::new())?);
        source.object = match BUILT_IN.iter().find(|it| it.0 == origin) {
            Some((_, object)) => object.to_vec(),
            None if origin.ends_with(".o") => read(Path::new(origin), files)?,
            None if origin.ends_with(".c") => compile(Path::new(origin), files)?,
            None => {
                let names = Vec::from_iter(BUILT_IN.iter().map(|it| it.0)).join(", ");
                bail!(
                    "there is no probe `{origin}`: name a .bpf.c or .bpf.o file, or one of {names}"
                )
            }
        };
        Ok(source)
    }

    /// What [`Self::read_noting`] gave when the file held this `object`.
    pub fn with_object(spec: &str, object: Vec<u8>) -> Result<Self> {
        let (origin, words) = split(spec);
        let file = origin.rsplit('/').next().unwrap_or(origin);
        let name = [".bpf.c", ".bpf.o", ".c", ".o"].iter().find_map(|it| file.strip_suffix(it));
        let name = name.filter(|it| !it.is_empty()).unwrap_or(file).to_owned();
        let options = options(words).with_context(|| format!("probe {name}"))?;
        Ok(Self { name, object, options })
    }

    /// Verifies its programs.
    pub fn load(&self) -> Result<Object> {
        Object::load(&self.object, &self.options).with_context(|| format!("probe {}", self.name))
    }

    /// Verifies it, prints its notices, and lays its maps out.
    pub fn probe(&self) -> Result<Probe> {
        let object = self.load()?;
        object.notices.iter().for_each(|it| stderr::note(format_args!("{}: {it}", self.name)));
        Ok(Probe::new(object, !self.options.is_literal))
    }
}

/// The built-in or the file, whose path may have commas of its own, and the options.
fn split(spec: &str) -> (&str, &str) {
    let is_whole = |it: &str| {
        it.ends_with(".c") || it.ends_with(".o") || BUILT_IN.iter().any(|(name, _)| *name == it)
    };
    let mut ends = spec.match_indices(',').map(|it| it.0).chain([spec.len()]);
    let end = ends.find(|&it| is_whole(&spec[..it])).or(spec.find(','));
    spec.split_at(end.unwrap_or(spec.len()))
}

fn options(words: &str) -> Result<Options> {
    let mut options = Options::default();
    for word in words.split(',').skip(1) {
        match word.split_once('=') {
            Some(("program", name)) => options.programs.push(name.into()),
            Some(("set", setting)) => options.settings.push(setting.into()),
            Some(("size", size)) => {
                let parsed = size.split_once('=').and_then(|(map, it)| Some((map, count(it)?)));
                let (map, entries) = parsed.with_context(|| {
                    format!("`{word}` is not size=MAP=N, with N above 0 and below 4G")
                })?;
                options.sizes.insert(map.into(), entries);
            }
            None if word == "allow-exit" => options.may_end_threads = true,
            None if word == "literal" => options.is_literal = true,
            _ => bail!(
                "there is no option `{word}`, only program=NAME, set=VARIABLE=VALUE, \
                 set=MAP[KEY]=VALUE, size=MAP=N, allow-exit and literal"
            ),
        }
    }
    Ok(options)
}

/// Such as `4096` or `4K`.
fn count(text: &str) -> Option<u32> {
    let count = parse_size::Config::new().with_binary().parse_size(text).ok()?;
    count.try_into().ok().filter(|&it| it > 0)
}

fn read(path: &Path, files: &mut Vec<PathBuf>) -> Result<Vec<u8>> {
    let object = crate::read::file(path, limits::OBJECT_BYTES)?;
    files.push(path::absolute(path)?);
    Ok(object)
}

fn compile(path: &Path, files: &mut Vec<PathBuf>) -> Result<Vec<u8>> {
    fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
    let headers = cache::header("smcc.h", HEADER)?;
    let clang = env::var_os("CLANG").map_or_else(find_clang, PathBuf::from);
    let mut command = Command::new(&clang);
    command.args(FLAGS.lines()).arg("-I").arg(&headers);
    // The object must not depend on where the user's cache is.
    command.arg(format!("-fdebug-prefix-map={}=smcc", headers.display()));
    // Linux's headers, which libbpf's need, keep `asm/` where only a native compiler looks.
    command.arg(format!("-idirafter/usr/include/{}-linux-gnu", env::consts::ARCH));
    // libbpf asks which host a uprobe is for, though those are skipped.
    let host = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86" };
    command.arg(format!("-D__TARGET_ARCH_{host}"));
    let included = Scratch::empty()?;
    command.args(["-Xclang", "-header-include-file", "-Xclang"]).arg(included.path());
    // The object records the name, and must be the same wherever smcc is run. Without `./`, a name
    // could be taken for an option.
    let file = path::absolute(path)?;
    let (folder, name) = file.parent().zip(file.file_name()).unwrap_or((&file, Default::default()));
    command.current_dir(folder).args(["-c", "-o", "-"]).arg(Path::new(".").join(name));
    let compiled = command.stderr(std::io::stderr()).output().with_context(|| {
        format!("cannot run {}: install clang, or set CLANG to its path", clang.display())
    })?;
    ensure!(compiled.status.success(), "clang could not compile {}", path.display());
    files.extend(String::from_utf8_lossy(&included.read()?).lines().map(|it| folder.join(it)));
    files.push(file);
    Ok(compiled.stdout)
}

/// Debian's packages of LLVM give only a name with the release in it.
fn find_clang() -> PathBuf {
    let numbered = CLANG_RELEASES.rev().map(|it| format!("clang-{it}"));
    let mut names = std::iter::once("clang".to_owned()).chain(numbered);
    names.find_map(|it| process::on_path(it.as_ref())).unwrap_or_else(|| "clang".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_and_a_setting_may_look_like_each_other() {
        let spec = "a,b/mine.bpf.c,program=f,set=name=x.c,set=m[1 2].n=3,size=m=2K,allow-exit";
        let Source { name, options, .. } = Source::with_object(spec, Vec::new()).unwrap();
        let expected = Options {
            programs: vec!["f".into()],
            settings: vec!["name=x.c".into(), "m[1 2].n=3".into()],
            sizes: [("m".into(), 2048)].into(),
            may_end_threads: true,
            is_literal: false,
        };
        assert_eq!((name.as_str(), options), ("mine", expected));
        assert_eq!(split("bytes,set=name=x.c"), ("bytes", ",set=name=x.c"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (spec, expected) in [
            ("byte,allow-exit", "no probe `byte`: name a .bpf.c or .bpf.o file, or one of banks,"),
            ("bytes,exit", "probe bytes: there is no option `exit`"),
            ("bytes,size=traffic=0", "`size=traffic=0` is not size=MAP=N"),
            ("bytes,size=traffic=4G", "`size=traffic=4G` is not size=MAP=N"),
            ("bytes,size=other=1", "probe bytes: map `other` is not one that the programs use"),
            ("bytes,program=f", "no GPU program named `f`, only count_bytes"),
            ("missing.bpf.c", "cannot read missing.bpf.c"),
            ("missing.bpf.o", "cannot read missing.bpf.o"),
        ] {
            let error = Source::read(spec).and_then(|it| it.load()).unwrap_err();
            assert!(format!("{error:#}").contains(expected), "{spec}: {error:#}");
        }
    }

    #[test]
    fn the_built_ins_load_without_a_notice() {
        for (name, _) in BUILT_IN {
            assert_eq!(Source::read(name).unwrap().load().unwrap().notices, [""; 0], "{name}");
        }
    }
}
