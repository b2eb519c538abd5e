//! Compiles the modules of probed copies that the runtime loads, and keeps them by their content.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use regex::Regex;
use smcc_abi::companion::Companion;
use smcc_abi::injection::Build;
use smcc_abi::probe::Probed;
use smcc_passes::probe::{self, Compiler, Probe};
use smcc_passes::{Remark, detach, hook, partition};

use super::attached::Attached;
use crate::binary::cubin::Cubin;
use crate::binary::{self, Kind, Source};
use crate::cache;

pub const NO_IMAGE: &str = "smcc did not see its module being loaded";
/// A file of templates can take minutes to compile, and a program launches few of its kernels.
const MOST_AT_ONCE: usize = 16;
const MODULE: &str = "probed.ptx";
const DESCRIPTION: &str = "build.json";

/// Every one of `kernels` is in the result, with a copy, with the reason why it has none, or
/// deferred.
pub fn copies(
    probes: &[&Attached],
    mut kernels: Vec<String>,
    image: &[u8],
    gpu: u32,
) -> Vec<Build> {
    let (sources, registers) = match sources(image, gpu) {
        Ok(sources) => (sources, registers(image, gpu).unwrap_or_default()),
        Err(error) => return vec![refusal(kernels, &error)],
    };
    let mut builds = Vec::new();
    for source in sources {
        let here = Vec::from_iter(kernels.extract_if(.., |it| declares(&source.ptx, it)));
        if here.len() > MOST_AT_ONCE {
            builds.push(Build { deferred: here, ..Build::default() });
        } else if !here.is_empty() {
            let build = of_source(probes, &here, &source, &registers);
            builds.push(build.unwrap_or_else(|error| refusal(here, &error)));
        }
    }
    let why = anyhow::anyhow!(
        "its module has no PTX of it for sm_{gpu}: build it with smcc, or time it with `smcc trace`"
    );
    builds.push(refusal(kernels, &why));
    builds
}

/// The kernels that run a probe's programs that run alone.
pub fn alone(probe: &Attached, gpu: u32) -> Result<Build> {
    // The first version of PTX that has the GPU, or that has all that probes use.
    let version = if gpu < 100 { (7, 8) } else { (8, 8) };
    cached(&[probe], gpu, |probes| {
        let (text, manifest) = hook::alone(&Compiler::new(probes), gpu, version);
        Ok((text, Build { kernels: manifest.kernels, ..Build::default() }))
    })
}

fn sources(image: &[u8], gpu: u32) -> Result<Vec<Source>> {
    ensure!(!image.is_empty(), NO_IMAGE);
    binary::sources(image, gpu).context("cannot read its module")
}

/// Those of the kernels that the GPU runs. They are not known where the driver compiles PTX.
fn registers(image: &[u8], gpu: u32) -> Option<HashMap<String, u32>> {
    let modules = binary::modules(image).ok()?;
    let cubin = modules.first()?.chosen(gpu).filter(|it| it.kind == Kind::Cubin)?.unpack().ok()?;
    Some(Cubin::parse(&cubin).ok()?.registers)
}

fn declares(ptx: &str, kernel: &str) -> bool {
    let is_entry = |at: usize| {
        let continues = |it: char| it.is_alphanumeric() || "_$".contains(it);
        ptx[..at].trim_end().ends_with(".entry") && !ptx[at + kernel.len()..].starts_with(continues)
    };
    memchr::memmem::find_iter(ptx.as_bytes(), kernel).any(is_entry)
}

fn of_source(
    probes: &[&Attached],
    kernels: &[String],
    source: &Source,
    registers: &HashMap<String, u32>,
) -> Result<Build> {
    ensure!(source.is_exact, "its module's PTX is not what its machine code was made from");
    ensure!(
        !would_fuse(source),
        "ptxas was given --fmad false, and the driver would fuse its copy's multiplies and adds"
    );
    cached(probes, (kernels, &source.ptx, BTreeMap::from_iter(registers)), |probes| {
        let ptx = partition::originals(&source.ptx)?;
        let is_chosen = |name: &str| kernels.iter().any(|it| it == name);
        let hooks =
            hook::Options { select: Some(&is_chosen), registers: Some(registers), is_whole: true };
        let twins = partition::Options { select: Some(&is_chosen), ..Default::default() };
        let mut made = probe::instrument(&ptx, probes, hooks, Some(twins))?;
        let detached = detach::run(&made.text)?;
        detached.amend(&mut made.manifest);

        // The originals tell, since a probe's own loops can look like waiting.
        let is_independent = |it: &Remark| {
            let twin = Companion::parse(&it.companion);
            is_chosen(&it.kernel) && matches!(twin, Some((_, Companion::Twin(it))) if !it.polls)
        };
        let independent = made.remarks.into_iter().filter(is_independent).map(|it| it.kernel);
        let build = Build {
            table: detach::TABLE.into(),
            variables: detached.variables,
            kernels: made.manifest.kernels,
            independent: independent.collect(),
            ..Build::default()
        };
        Ok((detached.text, build))
    })
}

/// The driver's assembler has no such option. It leaves alone a multiply that names its rounding,
/// as all those do that `nvcc --fmad false` writes itself.
fn would_fuse(Source { ptx, options, .. }: &Source) -> bool {
    static FORBIDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"-fmad[ =](false|0)").unwrap());
    static LOOSE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\bmul(\.ftz|\.sat)*\.b?f\d").unwrap());
    FORBIDS.is_match(&options.join(" ")) && LOOSE.is_match(ptx)
}

/// `compile` gives a module and its description, which depend on nothing but `probes` and `input`.
fn cached(
    probes: &[&Attached],
    input: impl Hash,
    compile: impl Fn(&[Probe]) -> Result<(String, Build)>,
) -> Result<Build> {
    let smcc = cache::identity(&env::current_exe()?)?;
    let identity = |it: &&Attached| {
        let source = &it.stored.source;
        (source.object.clone(), source.options.clone(), format!("{:?}", it.stored.arena))
    };
    let key = (smcc, Vec::from_iter(probes.iter().map(identity)), input);
    let folder = cache::folder(key, DESCRIPTION, |draft, _| {
        let probes = probes.iter().map(|it| it.stored.probe()).collect::<Result<Vec<_>>>();
        let made = probes.and_then(|it| compile(&it)).map_err(|it| format!("{it:#}"));
        let description = match made {
            Ok((text, build)) => fs::write(draft.join(MODULE), text).map(|()| Ok(build))?,
            Err(why) => Err(why),
        };
        fs::write(draft.join(DESCRIPTION), serde_json::to_vec(&description)?)
    })?;
    let build: Result<Build, String> =
        serde_json::from_slice(&fs::read(folder.join(DESCRIPTION))?)?;
    let (probes, module) = (probes.iter().map(|it| it.id).collect(), Some(folder.join(MODULE)));
    Ok(Build { probes, module, ..build.map_err(anyhow::Error::msg)? })
}

fn refusal(kernels: Vec<String>, why: &anyhow::Error) -> Build {
    let refused = |kernel| {
        let (parameters, sites, omissions) = Default::default();
        Probed { kernel, parameters, entry: Err(format!("{why:#}")), sites, omissions }
    };
    Build { kernels: kernels.into_iter().map(refused).collect(), ..Build::default() }
}
