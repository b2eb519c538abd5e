//! The hook pass: beside each kernel, a copy with probes spliced in.
//!
//! ```text
//! .entry k(p)                    .entry k__smcc2_probed_p1_m1_<stamp>(p, first_site, ..., maps0)
//!                                    counter = 0;
//!                                    address = %a + 256;
//!                                    { the probe, which may add to counter }
//!     ld.global %v, [%a+256];        ld.global %v, [%a+256];
//!                                    { adds counter to the maps }
//!     ret;                           ret;
//! ```
//!
//! The pass only appends. The originals, and the functions that they call, are not touched.

mod access;
mod aliases;
mod callees;
mod capture;
mod counters;
mod job;
mod kernel;
mod lines;
mod placement;
mod reach;
mod refusal;
mod sites;
mod snippet;
mod splice;
mod triggers;
mod writer;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rustc_hash::FxHashSet;
use smcc_abi::companion::Companion;
use smcc_abi::demangle;
use smcc_abi::probe::{Hook, Manifest};
use smcc_ptx::{Body, Function, Module, ParseError};

use self::job::Job;
use self::lines::Files;
use self::reach::Callees;
pub use self::snippet::{Attachment, Counting, Input, Probes, Shape, Snippet};
use crate::analysis::facts::Survey;
use crate::analysis::optix::is_for_optix;
use crate::parallel::in_order;

#[derive(Clone, Copy, Default)]
pub struct Options<'o> {
    /// Chooses kernels by name. Without it, all are chosen.
    pub select: Option<&'o (dyn Fn(&str) -> bool + Sync)>,
    /// The registers that ptxas gave each original. Give them wherever they can be had: a copy must
    /// launch with any block that its original can, so without them it is held to 64, and a large
    /// kernel spills.
    pub registers: Option<&'o HashMap<String, u32>>,
    /// Whether ptxas will have the whole program, so that nothing is linked to the module.
    pub is_whole: bool,
}

#[derive(Debug)]
pub struct Rewrite {
    /// Text to append to the source, piece by piece.
    pub additions: Vec<String>,
    pub manifest: Manifest,
}

/// A kernel that no program is attached to is not chosen.
pub fn run(source: &str, probes: &dyn Probes, options: Options<'_>) -> Result<Rewrite, ParseError> {
    let module = Module::parse(source)?;
    let (survey, files) = (&Survey::new(&module)?, &Files::new(&module));
    let present: FxHashSet<_> =
        module.functions().map(|it| it.name).chain(module.variables().map(|it| it.name)).collect();
    let clones_callees = options.is_whole && !module.is_debug;
    let (mut additions, mut listed) = (Vec::new(), BTreeMap::new());
    for (programs, kernels) in choose(&module, probes, options) {
        let programs = programs.into_iter().map(|it| (it, &probes.attachments()[it].hook));
        let job = Job { survey, files, probes, clones_callees, programs: programs.collect() };
        let kernels = in_order(&kernels, |&it| Ok((it, Body::parse(&module, it)?)))?;
        let callees = callees::copy_all(&job, kernels.iter().map(|(_, body)| body));
        let made = in_order(&kernels, |(kernel, body)| {
            let registers = options.registers.and_then(|all| all.get(kernel.name)).copied();
            Ok(kernel::copy(&job, &callees, kernel, body, registers))
        })?;
        let called: BTreeSet<_> = made.iter().flat_map(|it| &it.calls).copied().collect();
        additions
            .extend([aliases::declare(&job, &present), callees::text(&callees, &called, &present)]);
        for ((kernel, _), made) in kernels.iter().zip(made) {
            let is_new = made.listing.entry.as_deref().is_ok_and(|it| !present.contains(it));
            additions.extend(is_new.then_some(made.text));
            listed.insert(kernel.signature, made.listing);
        }
    }
    Ok(Rewrite { additions, manifest: Manifest { kernels: listed.into_values().collect() } })
}

/// A whole module, with a kernel for each program that runs alone. The manifest lists each under
/// its program's name, with no parameters.
pub fn alone(probes: &dyn Probes, architecture: u32, version: (u32, u32)) -> (String, Manifest) {
    let (major, minor) = version;
    let mut text =
        format!(".version {major}.{minor}\n.target sm_{architecture}\n.address_size 64\n");
    // Each is the probed copy of an empty kernel, with the program at its entry.
    let source = format!("{text}.visible .entry alone()\n{{\n\tret;\n}}\n");
    let empty = "an empty kernel is well formed";
    let module = Module::parse(&source).expect(empty);
    let (survey, files) = (&Survey::new(&module).expect(empty), &Files::new(&module));
    let kernel = module.kernels().next().expect(empty);
    let body = Body::parse(&module, kernel).expect(empty);
    let mut manifest = Manifest::default();
    let programs = probes.attachments().iter().enumerate();
    for (program, attachment) in programs.filter(|(_, it)| it.hook == Hook::Alone) {
        let job = Job {
            survey,
            files,
            probes,
            clones_callees: false,
            programs: vec![(program, &Hook::Entry)],
        };
        let mut made = kernel::copy(&job, &Callees::default(), kernel, &body, None);
        text += &made.text;
        made.listing.kernel.clone_from(&attachment.name);
        manifest.kernels.push(made.listing);
    }
    (text, manifest)
}

/// Whether a program whose section has these `names` is for `kernel`. With none, it is for all.
/// Each is a symbol, or a name as C++ has it, which may leave out a template's arguments.
pub fn is_for(names: &[String], kernel: &str) -> bool {
    if names.is_empty() || names.iter().any(|it| it == kernel) {
        return true;
    }
    demangle::name(kernel).is_some_and(|written| {
        let mut rests = names.iter().filter_map(|it| written.strip_prefix(it));
        rests.any(|rest| rest.is_empty() || rest.starts_with('<'))
    })
}

/// The chosen kernels, by the programs that are attached to them.
fn choose<'m>(
    module: &'m Module<'m>,
    probes: &dyn Probes,
    options: Options<'_>,
) -> BTreeMap<Vec<usize>, Vec<&'m Function<'m>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    if is_for_optix(module) {
        return groups;
    }
    let originals = module.kernels().filter(|it| Companion::parse(it.name).is_none());
    for kernel in originals.filter(|it| options.select.is_none_or(|select| select(it.name))) {
        let is_attached =
            |it: &Attachment| it.hook != Hook::Alone && is_for(&it.kernels, kernel.name);
        let programs = probes.attachments().iter().enumerate().filter(|(_, it)| is_attached(it));
        groups.entry(programs.map(|(index, _)| index).collect()).or_default().push(kernel);
    }
    groups.retain(|programs: &Vec<_>, _| !programs.is_empty());
    groups
}
