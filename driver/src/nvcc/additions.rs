//! What a module gets: probed copies, and then twins. What ptxas refuses is left out.

use std::collections::HashSet;

use anyhow::{Result, bail};
use smcc_abi::companion::{Companion, Decline};
use smcc_abi::probe::Manifest;
use smcc_passes::probe::{self, Instrumented};
use smcc_passes::{Remark, hook, partition};

use super::options::BuildOptions;
use crate::binary::cubin::Cubin;
use crate::binary::payload::{Payload, Probing};
use crate::notes::Notes;

const REFUSED: &str =
    "ptxas refused the module's probed copies, or changed an original beside them";

/// A module's text as it came, and without what smcc has added to it.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub whole: &'a str,
    pub originals: &'a str,
}

pub struct Extended {
    pub text: String,
    pub probing: Option<Probing>,
    /// Whether anything was left out.
    pub is_reduced: bool,
    remarks: Vec<Remark>,
}

/// The fullest version of a module that `assemble` takes, and what it made of that. A module
/// without kernels has none.
///
/// `plain` is the originals' cubin, if there is one. `misrounded` names the kernels whose twins, as
/// they were assembled, may round otherwise.
pub fn extend<T>(
    text: Text<'_>,
    options: &BuildOptions,
    plain: Option<&Cubin<'_>>,
    assemble: impl Fn(&str) -> Result<T>,
    misrounded: impl Fn(&T) -> Vec<String>,
) -> Result<Option<(Extended, T)>> {
    let probes = options.loaded_probes()?;
    // Unless others are asked for, the probed copies that the text came with stay.
    let (earlier, payload) = Payload::split_from_ptx(text.whole)?;
    let mut probing = payload.and_then(|it| it.probing);
    let source =
        if probes.is_empty() { partition::without_twins(&earlier)? } else { text.originals.into() };

    let (registers, is_whole) = (plain.map(|it| &it.registers), plain.is_some_and(Cubin::is_whole));
    let mut is_reduced = false;
    for (source, probes) in [(&*source, &probes[..]), (text.originals, &[])] {
        let (mut vetoed, mut is_refused) = (HashSet::new(), false);
        loop {
            let decline = |kernel: &str| match is_refused {
                true => Some(Decline::Assembler),
                false => vetoed.contains(kernel).then_some(Decline::Rounding),
            };
            let hooks = hook::Options { registers, is_whole, select: None };
            let twins = partition::Options {
                registers,
                decline: Some(&decline),
                select: None,
                adds_yield_points: options.adds_yield_points,
            };
            let Instrumented { text, manifest, mut remarks } =
                probe::instrument(source, probes, hooks, Some(twins))?;
            remarks.retain(|it| !Companion::is_probed(&it.kernel));
            if remarks.is_empty() {
                return Ok(None);
            }
            if !probes.is_empty() {
                probing = Some(Probing { probes: options.probes.clone(), manifest });
            }
            match assemble(&text) {
                Ok(made) => {
                    let known = vetoed.len();
                    vetoed.extend(misrounded(&made));
                    if vetoed.len() == known {
                        return Ok(Some((Extended { text, probing, is_reduced, remarks }, made)));
                    }
                    options.remark(format_args!("trying this module with fewer twins"));
                }
                Err(why) => {
                    options.remark(format_args!("trying this module with less: {why:#}"));
                    if std::mem::replace(&mut is_refused, true) {
                        break;
                    }
                }
            }
            is_reduced = true;
        }
        let Some(Probing { manifest: Manifest { kernels }, .. }) = &mut probing else { break };
        for kernel in kernels.iter_mut().filter(|it| it.entry.is_ok()) {
            (kernel.entry, kernel.sites) = (Err(REFUSED.into()), Vec::new());
        }
    }
    bail!("ptxas takes nothing beside its kernels")
}

impl Extended {
    pub fn print_remarks(&self) {
        let probed = self.probing.iter().flat_map(|it| &it.manifest.kernels);
        Notes::new(&self.remarks, probed).print_each();
    }
}
