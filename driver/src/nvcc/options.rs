//! smcc's options, as they reach its shims. nvcc would record any argument for ptxas in the fatbin,
//! so they go by way of a file in the shadow toolkit.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use smcc_passes::probe::Probe;

use crate::binary::payload::BuiltIn;
use crate::probe::source::Source;

/// Names that file.
pub const VARIABLE: &str = "SMCC_BUILD_OPTIONS";

#[derive(Default, Serialize, Deserialize)]
pub struct BuildOptions {
    pub remarks: bool,
    pub no_ptx: bool,
    pub adds_yield_points: bool,
    pub probes: Vec<BuiltIn>,
    /// Those from which the probes were read.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

impl BuildOptions {
    pub fn take(&mut self, option: &OsStr) -> Result<()> {
        let text = option.to_str().unwrap_or_default();
        match text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))) {
            ("--smcc-remarks", None) => self.remarks = true,
            ("--smcc-no-ptx", None) => self.no_ptx = true,
            ("--smcc-yield-points", None) => self.adds_yield_points = true,
            ("--smcc-probe", Some(spec)) => self.take_probe(spec)?,
            ("--smcc-probe", None) => bail!("name the probe in the same word: --smcc-probe=P"),
            _ => bail!("unknown option {}: see `smcc help`", option.display()),
        }
        Ok(())
    }

    /// Compiles and verifies it.
    fn take_probe(&mut self, spec: &str) -> Result<()> {
        // Build systems repeat their flags.
        if self.probes.iter().all(|it| it.spec != spec) {
            let source = Source::read_noting(spec, &mut self.files)?;
            let arena = source.probe()?.arena;
            self.probes.push(BuiltIn { spec: spec.into(), object: source.object, arena });
        }
        Ok(())
    }

    pub fn loaded_probes(&self) -> Result<Vec<Probe>> {
        let load = |BuiltIn { spec, object, arena }| {
            Ok(Probe { object: Source::with_object(&spec, object)?.load()?, arena })
        };
        self.probes.iter().cloned().map(load).collect()
    }

    /// A shim that nvcc has not started has none.
    pub fn receive() -> Result<Self> {
        let Some(path) = env::var_os(VARIABLE) else { return Ok(Self::default()) };
        let json = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// A shim never fails a build: what it cannot do is left undone, and `lack` says what that is.
    pub fn or_go_without<T>(&self, lack: &str, result: Result<T>) -> Option<T> {
        result.map_err(|why| self.remark(format_args!("no {lack} in this module: {why:#}"))).ok()
    }

    pub fn remark(&self, text: impl Display) {
        if self.remarks {
            crate::stderr::note(format_args!("remark: {text}"));
        }
    }
}
