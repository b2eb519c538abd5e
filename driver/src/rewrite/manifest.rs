//! What `--report` writes: all that a program needs to launch rewritten PTX and read its maps.
//! `docs/reference/launching.md` describes it.

use serde::Serialize;
use smcc_abi::companion::{self, Companion, Form};
use smcc_abi::control::{ControlBlock, LaunchStatus};
use smcc_abi::dispatch::{self, Dispatch, Queue};
use smcc_abi::maps::{self, DROPPED, Kind};
use smcc_abi::probe::{Probed, Site};
use smcc_abi::yielding::{Counters, SaveArea, Saving};
use smcc_bpf::field::{Field, Layout};
use smcc_passes::Remark;
use smcc_passes::probe::Probe;

/// Changes when a key goes, or comes to mean something else.
const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Manifest<'m> {
    format: u32,
    abi: u32,
    queue_bytes: usize,
    twin_parameters: Vec<Parameter>,
    yielding: Yielding,
    probes: Vec<Arena<'m>>,
    files: Vec<File<'m>>,
}

/// What the launch of any yielding twin needs.
#[derive(Serialize)]
struct Yielding {
    parameters: Vec<Parameter>,
    area_header_bytes: usize,
    counter_bytes: usize,
    control_bytes: usize,
    status_bytes: usize,
}

/// What the passes made of one input.
pub struct Rewritten {
    pub input: String,
    pub remarks: Vec<Remark>,
    pub probed: Vec<Probed>,
}

#[derive(Serialize)]
struct Parameter {
    name: &'static str,
    r#type: &'static str,
}

#[derive(Serialize)]
struct File<'m> {
    input: &'m str,
    kernels: Vec<Kernel<'m>>,
    probed: Vec<ProbedCopy<'m>>,
}

#[derive(Serialize)]
struct Kernel<'m> {
    #[serde(flatten)]
    remark: &'m Remark,
    twin: Option<Twin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    yielding_twin: Option<YieldingTwin>,
}

#[derive(Serialize)]
struct YieldingTwin {
    #[serde(flatten)]
    twin: Twin,
    thread_words: u32,
    shared_bytes: u32,
}

#[derive(Serialize)]
struct Twin {
    parameters: usize,
    width: u32,
    needs_whole_warps: bool,
    polls: bool,
    clusters: bool,
}

#[derive(Serialize)]
struct ProbedCopy<'m> {
    kernel: &'m str,
    parameters: usize,
    entry: Option<&'m String>,
    refusal: Option<&'m String>,
    sites: &'m [Site],
    omissions: &'m [String],
}

#[derive(Serialize)]
struct Arena<'m> {
    name: &'m str,
    arena_bytes: u64,
    initial: Vec<Write>,
    maps: Vec<Map<'m>>,
}

#[derive(Serialize)]
struct Write {
    at: u64,
    bytes: Vec<u8>,
}

#[derive(Serialize)]
struct Map<'m> {
    #[serde(flatten)]
    map: &'m maps::Map,
    dropped_at: u64,
    values_at: u64,
    slots: u64,
    stride: u64,
    copies: u64,
    copy_stride: u64,
    buckets_at: Option<u64>,
    bucket_stride: Option<u64>,
    key: &'m [Field],
    value: &'m [Field],
}

impl<'m> Manifest<'m> {
    pub fn new(names: &'m [String], probes: &'m [Probe], files: &'m [Rewritten]) -> Self {
        Self {
            format: FORMAT,
            abi: companion::VERSION,
            queue_bytes: size_of::<Queue>(),
            twin_parameters: parameters(Dispatch::PARAMETERS),
            yielding: Yielding {
                parameters: parameters(Saving::PARAMETERS),
                area_header_bytes: size_of::<SaveArea>(),
                counter_bytes: size_of::<Counters>(),
                control_bytes: size_of::<ControlBlock>(),
                status_bytes: size_of::<LaunchStatus>(),
            },
            probes: names.iter().zip(probes).map(|(name, probe)| arena(name, probe)).collect(),
            files: files.iter().map(file).collect(),
        }
    }
}

fn file(Rewritten { input, remarks, probed }: &Rewritten) -> File<'_> {
    let kernels = remarks.iter().map(kernel);
    let probed = probed.iter().map(|Probed { kernel, parameters, entry, sites, omissions }| {
        let (entry, refusal) = (entry.as_ref().ok(), entry.as_ref().err());
        ProbedCopy { kernel, parameters: *parameters, entry, refusal, sites, omissions }
    });
    File { input, kernels: kernels.collect(), probed: probed.collect() }
}

fn parameters(all: &[dispatch::Parameter]) -> Vec<Parameter> {
    all.iter().map(|it| Parameter { name: it.name, r#type: it.ptx_type }).collect()
}

fn kernel(remark: &Remark) -> Kernel<'_> {
    let mut kernel = Kernel { remark, twin: None, yielding_twin: None };
    let yielding = remark.yield_points.iter().flat_map(|it| &it.companion);
    for (_, companion) in yielding.chain([&remark.companion]).filter_map(|it| Companion::parse(it))
    {
        match companion {
            Companion::Twin(it) => kernel.twin = Some(twin(it)),
            Companion::Yielding(companion::YieldingTwin {
                twin: it,
                thread_words,
                shared_bytes,
            }) => {
                kernel.yielding_twin =
                    Some(YieldingTwin { twin: twin(it), thread_words, shared_bytes });
            }
            _ => {}
        }
    }
    kernel
}

fn twin(twin: companion::Twin) -> Twin {
    let companion::Twin { form, parameters, needs_whole_warps, polls, clusters } = twin;
    let width = match form {
        Form::Single => 0,
        Form::Loop { width } => width,
    };
    Twin { parameters, width, needs_whole_warps, polls, clusters }
}

fn arena<'m>(name: &'m str, probe: &'m Probe) -> Arena<'m> {
    let initial = probe.initial_writes().into_iter().map(|(at, bytes)| Write { at, bytes });
    let maps = probe.arena.maps.iter().zip(&probe.object.layouts).map(map).collect();
    Arena { name, arena_bytes: probe.arena.bytes, initial: initial.collect(), maps }
}

fn map<'m>((map, Layout { key, value, .. }): (&'m maps::Map, &'m Layout)) -> Map<'m> {
    let buckets_at = (map.kind == Kind::Hash).then(|| map.state_at(0));
    Map {
        map,
        dropped_at: map.offset + DROPPED,
        values_at: map.value_at(0),
        slots: map.slots(),
        stride: map.stride(),
        copies: map.copies(),
        copy_stride: map.copy_stride(),
        buckets_at,
        bucket_stride: buckets_at.map(|it| map.state_at(1) - it),
        key,
        value,
    }
}
