//! `smcc inspect`: the kernels in a binary, and what smcc has put beside each.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use rayon::prelude::*;
use serde::Serialize;
use smcc_abi::companion::{Companion, Form};
use smcc_passes::Outcome;
use smcc_table::aligned::{self, Cell, Column};

use crate::binary::cubin::Cubin;
use crate::binary::payload::{Payload, Probing};
use crate::binary::{self, Entry, Kind, Module};
use crate::{output, read, text, values};

const MOST_BYTES: usize = 16 << 30;

#[derive(Args)]
pub struct Arguments {
    /// An executable, library, object, fatbin, cubin or PTX file
    #[arg(value_parser = values::path())]
    file: PathBuf,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing {
    format: u32,
    images: Vec<Image>,
}

/// A cubin or a PTX text.
#[derive(Serialize)]
struct Image {
    /// The file's modules count from 1.
    module: usize,
    member: Option<String>,
    kind: Kind,
    target: String,
    /// Whether it is a cubin that has the PTX from which it was made.
    carries_ptx: bool,
    probes: Vec<String>,
    kernels: Vec<Kernel>,
}

#[derive(Serialize)]
struct Kernel {
    demangled: String,
    #[serde(flatten)]
    original: Function,
    probed: Vec<Function>,
    /// Why the probes that were built in left it out.
    not_probed: Option<String>,
}

/// An original or a probed copy. PTX has no registers yet.
#[derive(Serialize)]
struct Function {
    name: String,
    registers: Option<u32>,
    twin: Option<String>,
    twin_registers: Option<u32>,
    remark: String,
}

pub fn run(Arguments { file, json }: &Arguments) -> Result<()> {
    let images = images(&read::file(file, MOST_BYTES)?);
    let images = images.with_context(|| format!("cannot read {}", file.display()))?;
    if *json {
        return output::print(|sink| output::json(&Listing { format: 1, images }, sink));
    }
    let mut sections = Vec::from_iter(images.iter().map(Image::section));
    if sections.is_empty() {
        sections.push(format!("{} has no GPU code.\n", file.display()));
    }
    output::print_text(&sections.join("\n"))
}

fn images(file: &[u8]) -> Result<Vec<Image>> {
    let modules = binary::modules(file)?;
    let entries = (1..).zip(&modules).flat_map(|(number, module)| {
        module.entries.iter().map(move |entry| (number, module, entry))
    });
    let read = |(number, module, entry)| {
        Image::read(number, module, entry).with_context(|| format!("in module {number}"))
    };
    Vec::from_iter(entries).into_par_iter().map(read).collect::<Vec<_>>().into_iter().collect()
}

impl Image {
    fn read(number: usize, module: &Module<'_>, entry: &Entry<'_>) -> Result<Self> {
        let (names, registers, payload): (Vec<String>, _, _) = match entry.kind {
            Kind::Cubin => {
                let bytes = entry.unpack()?;
                let Cubin { kernels, registers, .. } = Cubin::parse(&bytes)?;
                (
                    kernels.into_iter().map(Into::into).collect(),
                    registers,
                    Payload::in_cubin(&bytes)?,
                )
            }
            Kind::Ptx => {
                let bytes = entry.unpack()?;
                let ptx = binary::text(&bytes)?;
                let parsed = smcc_ptx::Module::parse(ptx)?;
                let names = parsed.kernels().map(|it| it.name.into()).collect();
                (names, HashMap::new(), Payload::in_ptx(ptx)?)
            }
            Kind::Other => Default::default(),
        };
        let Payload { ptx, probing, .. } = payload.unwrap_or_default();
        Ok(Self {
            module: number,
            member: module.member.clone(),
            kind: entry.kind,
            target: entry.target.to_string(),
            carries_ptx: ptx.is_some(),
            probes: probing.iter().flat_map(|it| &it.probes).map(|it| it.spec.clone()).collect(),
            kernels: kernels(&names, &registers, probing.as_ref()),
        })
    }

    fn section(&self) -> String {
        let Self { module, target, .. } = self;
        let member = self.member.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        let kind = match self.kind {
            Kind::Cubin if self.carries_ptx => "cubin, with its PTX,",
            Kind::Cubin => "cubin",
            Kind::Ptx => "PTX",
            Kind::Other => "intermediate code",
        };
        let mut section = format!("Module {module}{member}: {kind} for {target}");
        if !self.probes.is_empty() {
            _ = write!(section, ", probed by {}", self.probes.join(" and "));
        }
        section + "\n" + &table(&self.kernels)
    }
}

/// The originals among `names`, by their demangled names.
fn kernels(
    names: &[String],
    registers: &HashMap<String, u32>,
    probing: Option<&Probing>,
) -> Vec<Kernel> {
    let mut companions = HashMap::<_, Vec<_>>::new();
    for (name, (of, companion)) in names.iter().filter_map(|it| Some((it, Companion::parse(it)?))) {
        companions.entry(of).or_default().push((name, companion));
    }
    let beside = |name: &str| companions.get(name).into_iter().flatten().copied();
    let function = |name: &String| {
        let companion =
            beside(name).find(|it| !matches!(it.1, Companion::Probed(_) | Companion::Yielding(_)));
        let yields = beside(name).any(|it| matches!(it.1, Companion::Yielding(_)));
        let twin = companion.filter(|it| matches!(it.1, Companion::Twin(_))).map(|it| it.0);
        Function {
            name: name.clone(),
            registers: registers.get(name).copied(),
            twin: twin.cloned(),
            twin_registers: twin.and_then(|it| registers.get(it)).copied(),
            remark: remark(companion.map(|it| it.1)) + if yields { "; yield points" } else { "" },
        }
    };
    let chosen = probing.iter().flat_map(|it| &it.manifest.kernels);
    let left_out: HashMap<_, _> =
        chosen.filter_map(|it| Some((&it.kernel, it.entry.as_ref().err()?))).collect();
    let kernel = |name: &String| Kernel {
        demangled: text::demangle(name),
        original: function(name),
        probed: beside(name)
            .map(|it| it.0)
            .filter(|it| Companion::is_probed(it))
            .map(function)
            .collect(),
        not_probed: left_out.get(name).map(|&it| it.clone()),
    };
    let originals = names.iter().filter(|it| Companion::parse(it).is_none());
    let mut kernels: Vec<_> = originals.map(kernel).collect();
    kernels.sort_by(|a, b| a.demangled.cmp(&b.demangled));
    kernels
}

/// As much of the build's remark as the companion's name keeps.
fn remark(companion: Option<Companion>) -> String {
    match companion {
        Some(Companion::Twin(twin)) => match twin.form {
            Form::Loop { width } => Outcome::Loop { width }.to_string(),
            Form::Single if twin.clusters => "twin, one cluster a worker".into(),
            Form::Single => "twin, one block a worker".into(),
        },
        Some(Companion::Declined(reason)) => Outcome::Declined { reason }.to_string(),
        Some(Companion::Unknown) => "rewritten by another release of smcc".into(),
        Some(Companion::Probed(_) | Companion::Yielding(_)) | None => "not rewritten".into(),
    }
}

impl Kernel {
    fn rows(&self) -> impl Iterator<Item = [String; 4]> {
        let count = |registers: Option<u32>| registers.map_or("-".into(), |it| it.to_string());
        let row = move |it: &Function, name: &str| {
            [count(it.registers), count(it.twin_registers), it.remark.clone(), name.to_owned()]
        };
        let copies = self.probed.iter().map(move |it| row(it, "  its probed copy"));
        let left_out = self.not_probed.iter().map(|why| {
            [String::new(), String::new(), String::new(), format!("  not probed: {why}")]
        });
        std::iter::once(row(&self.original, &self.demangled)).chain(copies).chain(left_out)
    }
}

fn table(kernels: &[Kernel]) -> String {
    let mut text = Vec::new();
    if !kernels.is_empty() {
        let columns = ["REGS", "TWIN REGS", "REMARK", "KERNEL"].map(Column::new);
        let cell = |(text, is_left_aligned)| Cell { text, is_left_aligned };
        let cells = |row: [String; 4]| row.into_iter().zip([false, false, true, true]).map(cell);
        _ = aligned::write(&mut text, "  ", &columns, |visit| {
            let mut rows = kernels.iter().flat_map(Kernel::rows);
            rows.try_for_each(|row| visit(&Vec::from_iter(cells(row))))
        });
    }
    String::from_utf8_lossy(&text).into_owned()
}
