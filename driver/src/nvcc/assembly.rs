//! Assembling a module again, with what smcc adds.
//!
//! The originals have been assembled alone, and that cubin says how many registers each twin may
//! have. The new one replaces it only if every original's machine code is the same in both.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use smcc_abi::companion::{Companion, Form, Twin};

use super::additions::{self, Text};
use super::arguments;
use super::threads::{self, Threads};
use super::wishes::Wishes;
use crate::binary::cargo::{Cargo, Probing};
use crate::binary::cubin::Cubin;
use crate::scratch::Scratch;
use crate::{process, text};

/// A twin's spills or stack must not turn into errors.
const WARNINGS_AS_ERRORS: [&str; 2] = ["-Werror", "--warning-as-error"];
const GPU: [&str; 2] = ["-arch", "--gpu-name"];

pub struct Assembly<'a> {
    ptxas: PathBuf,
    /// All but the files.
    options: Vec<OsString>,
    wishes: &'a Wishes,
}

impl<'a> Assembly<'a> {
    pub fn new(options: &[OsString], wishes: &'a Wishes) -> Result<Self> {
        let is_kept = |option: &&OsString| !WARNINGS_AS_ERRORS.iter().any(|it| option == it);
        let options = options.iter().filter(is_kept).cloned().collect();
        Ok(Self { ptxas: process::real_tool("ptxas")?, options, wishes })
    }

    /// Replaces `output`, the cubin of the originals, with one that has additions and cargo too.
    pub fn enrich(&self, text: Text<'_>, output: &Path) -> Result<()> {
        ensure!(output.is_file(), "{} is not a file", output.display());
        let bytes = fs::read(output)?;
        let extended = self.extend(text, &Cubin::parse(&bytes)?);
        let (probing, cubin) =
            self.wishes.or_go_without("twins", extended).flatten().unwrap_or((None, bytes));
        let cargo = self.cargo(text.originals, probing).map(|it| it.stow(&cubin));
        let stowed = cargo.and_then(|it| self.wishes.or_go_without("PTX", it));
        text::write_file(output, [stowed.unwrap_or(cubin)])
    }

    /// Gives nothing for a module without kernels.
    fn extend(
        &self,
        text: Text<'_>,
        plain: &Cubin<'_>,
    ) -> Result<Option<(Option<Probing>, Vec<u8>)>> {
        let is_split = arguments::value(&self.options, &threads::OPTION).is_some();
        let threads = (!is_split).then(Threads::idle).transpose()?;
        let attempt = |ptx: &str, threads| {
            let cubin = self.assemble(ptx, threads)?;
            let is_same = plain.code_survives_in(&Cubin::parse(&cubin)?);
            anyhow::Ok(is_same.then_some(cubin))
        };
        let assemble = |ptx: &str| {
            let cubin = match attempt(ptx, threads)? {
                // In relocatable code, a split run can compile a kernel's calls in another way.
                None if threads.is_some() => attempt(ptx, None)?,
                cubin => cubin,
            };
            cubin.context("the originals' machine code would change")
        };
        let made = additions::extend(text, self.wishes, Some(&plain.registers), assemble, |it| {
            misrounded(it)
        })?;
        Ok(made.map(|(extended, cubin)| {
            // If the text had twins, cicc's hook has given the remarks on them.
            if self.wishes.remarks && (extended.is_reduced || text.whole == text.originals) {
                extended.print_remarks();
            }
            (extended.probing, cubin)
        }))
    }

    fn cargo(&self, originals: &str, probing: Option<Probing>) -> Option<Cargo> {
        let options = arguments::without(&self.options, &GPU);
        let options = options.iter().map(|it| it.to_string_lossy().into_owned()).collect();
        let ptx = (!self.wishes.no_ptx).then(|| originals.into());
        (ptx.is_some() || probing.is_some()).then_some(Cargo { ptx, options, probing })
    }

    /// Runs ptxas in silence.
    pub fn assemble(&self, ptx: &str, threads: Option<Threads>) -> Result<Vec<u8>> {
        let (input, cubin) = (Scratch::holding(ptx)?, Scratch::empty()?);
        let mut ptxas = Command::new(&self.ptxas);
        ptxas.args(&self.options).args(threads.map(Threads::option));
        process::quietly(ptxas.arg(input.path()).arg("-o").arg(cubin.path()))?;
        let mut cubin = cubin.read()?;
        threads.map(|it| it.erase_from(&mut cubin)).transpose()?;
        Ok(cubin)
    }
}

/// The kernels whose twins have another number of fused multiply-adds than they have themselves.
///
/// A twin is pinned to what ptxas is expected to do with its original, and this ptxas may have other
/// rules. A twin that interleaves has each instruction several times, and no pins.
fn misrounded(cubin: &[u8]) -> Vec<String> {
    let Ok(cubin) = Cubin::parse(cubin) else { return Vec::new() };
    let differing = cubin.kernels.iter().filter_map(|&name| match Companion::parse(name)? {
        (kernel, Companion::Twin(Twin { form: Form::Single | Form::Loop { width: 1 }, .. })) => {
            (cubin.fusions(kernel) != cubin.fusions(name)).then(|| kernel.to_owned())
        }
        _ => None,
    });
    differing.collect()
}
