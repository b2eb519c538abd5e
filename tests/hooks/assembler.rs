//! The real ptxas takes probed copies, and leaves the originals as they were.

use std::collections::BTreeMap;

use object::{Object, ObjectSection};
use rayon::prelude::*;
use smcc_abi::companion::{Companion, Form};
use smcc_passes::probe::{Instrumented, Probe};
use smcc_passes::{detach, partition};

use super::{compile, instrument, load};
use crate::support::{Folder, Run, fixture};

/// Each function's machine code.
pub fn assemble(ptx: &str, flags: &str) -> BTreeMap<String, Vec<u8>> {
    let (folder, (_, rest)) = (Folder::new(), ptx.split_once(".target ").unwrap());
    let target = rest.split([',', '\n']).next().unwrap();
    folder.write("in.ptx", ptx);
    folder.command("ptxas", &format!("{flags} -arch={target} in.ptx -o out.cubin")).succeed();
    let bytes = std::fs::read(folder.path("out.cubin")).unwrap();
    let cubin = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let code = |it: object::read::elf::ElfSection64<'_, '_, _>| {
        Some((it.name().ok()?.strip_prefix(".text.")?.into(), it.data().ok()?.into()))
    };
    cubin.sections().filter_map(code).collect()
}

/// All of a companion's name that a probe must not add to. A probe may keep it from interleaving,
/// and so from needing whole warps.
fn traits(made: &Instrumented, kernel: &str) -> Result<[bool; 3], Companion> {
    let remark = made.remarks.iter().find(|it| it.kernel == kernel).unwrap();
    match Companion::parse(&remark.companion).unwrap().1 {
        Companion::Twin(it) => Ok([it.form == Form::Single, it.polls, it.needs_whole_warps]),
        other => Err(other),
    }
}

/// Gives the reason for each kernel that is refused, and then for each that cannot be detached.
fn check(name: &str, ptx: &str, probes: &[Probe], flags: &str) -> Vec<String> {
    let made = instrument(ptx, probes);
    let (plain, probed) = (assemble(ptx, flags), assemble(&made.text, flags));
    plain.iter().for_each(|(it, code)| assert!(probed[it] == *code, "{name}: {it} changed"));
    assert!(instrument(&made.text, probes).text == made.text, "{name}: probes were doubled");
    assert!(partition::originals(&made.text).unwrap().trim_end() == ptx.trim_end(), "{name}");
    for (kernel, copy) in
        made.manifest.kernels.iter().flat_map(|it| Some((&it.kernel, it.entry.as_ref().ok()?)))
    {
        let [probed, plain] = [copy, kernel].map(|it| traits(&made, it));
        let eased = plain.map(|[is_single, polls, _]| [is_single, polls, false]);
        assert!(probed == plain || probed == eased, "{name}: {kernel}: {probed:?}, {plain:?}");
    }

    let (detached, mut manifest) = (detach::run(&made.text).unwrap(), made.manifest);
    detached.amend(&mut manifest);
    // That is most of the same code again, and only its names are in doubt.
    let alone = assemble(&detached.text, "-O0");
    let reasons = manifest.kernels.iter().filter_map(|it| match &it.entry {
        Ok(copy) => {
            assert!(alone.contains_key(copy) && !alone.contains_key(&it.kernel), "{name}: {copy}");
            None
        }
        Err(why) => Some(format!("{name}: {}", why.rsplit_once('[')?.1.trim_end_matches(']'))),
    });
    reasons.collect()
}

#[test]
fn ptx_fixtures_take_probes_at_every_hook() {
    let probes = [load("totals")];
    let names = ["add", "calls", "declines", "protocol", "tile", "triton_matmul", "triton_softmax"];
    let refusals = names.par_iter().flat_map(|name| {
        let ptx = std::fs::read_to_string(fixture(&format!("ptx/{name}.ptx"))).unwrap();
        check(name, &ptx, &probes, "-c")
    });
    let expected = ["function_pointer", "external_symbol", "private_variable", "parameter_space"];
    assert_eq!(refusals.collect::<Vec<_>>(), expected.map(|it| format!("declines: {it}")));
}

#[test]
fn the_cases_take_probes() {
    let builds = [
        ("cases/clusters", "-arch=sm_90", "totals"),
        ("cases/exits", "-arch=sm_75", "totals"),
        ("cases/exits", "-arch=sm_90 -G", "totals"),
        ("cases/hopper", "-arch=sm_90 -lineinfo", "totals"),
        ("cases/indices", "-arch=sm_90 -rdc=true", "totals"),
        ("cases/launches", "-arch=sm_120", "witness"),
        ("cases/order", "-arch=sm_90 -lineinfo", "bytes"),
        ("cases/twins", "-arch=sm_80 -lineinfo", "lanes"),
        ("probes/known", "-arch=sm_90", "memtrace"),
        ("probes/known", "-arch=sm_90 -G", "blocks"),
    ];
    let refusals = builds.par_iter().flat_map(|&(name, flags, probe)| {
        let ptx = compile(&fixture(&format!("{name}.cu")), flags);
        check(name, &ptx, &[load(probe)], if flags.contains("-rdc") { "-c" } else { "" })
    });
    assert_eq!(refusals.collect::<Vec<_>>(), ["cases/indices: function_pointer"]);
}

#[test]
fn a_copy_has_the_registers_that_its_widest_instruction_needs() {
    let wgmma = |words| {
        let shape = format!("m64n{}k16.f32.f16.f16", 2 * words);
        format!("wgmma.mma_async.sync.aligned.{shape} VECTOR, {{r0, r1, r2, r3}}, g, 1, 1, 1, 0")
    };
    let store = "tcgen05.st.sync.aligned.32x32b.x128.b32 [r0], VECTOR".to_owned();
    let probes = [load("blocks")];
    for (target, words, statement) in
        [("sm_90a", 48, wgmma(48)), ("sm_90a", 64, wgmma(64)), ("sm_100a", 128, store)]
    {
        let vector = Vec::from_iter((4..4 + words).map(|it| format!("r{it}"))).join(", ");
        let statement = statement.replace("VECTOR", &format!("{{{vector}}}"));
        let ptx = format!(
            ".version 8.7\n.target {target}\n.address_size 64\n.entry wide(.param .u64 in) {{
            .reg .b32 r<132>; .reg .b64 g; ld.param.u64 g, [in]; {statement}; ret; }}"
        );
        assert_eq!(check(target, &ptx, &probes, ""), [""; 0]);
    }
}

#[test]
fn a_tensor_map_in_constant_memory_can_be_detached() {
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64\n.const .align 64 .b8 map[128];
        .entry fetch() { prefetch.const.tensormap [map]; ret; }";
    assert_eq!(check("fetch", ptx, &[load("blocks")], ""), [""; 0]);
}

#[test]
fn a_variable_whose_name_another_file_may_have_is_not_shared() {
    let (folder, probes) = (Folder::new(), [load("blocks")]);
    folder.write(
        "k.cu",
        "static __device__ int total;
        static __global__ void own(int* out) { static int turns; *out = ++turns; }
        static __global__ void files(int* out) { *out = ++total; }
        void run(int* out) { own<<<1, 1>>>(out); files<<<1, 1>>>(out); }",
    );
    let refusals = |flags| check("k", &compile(&folder.path("k.cu"), flags), &probes, "-c");
    assert_eq!(refusals("-arch=sm_90 -rdc=true"), ["k: private_variable"]);
    assert_eq!(refusals("-arch=sm_90"), [""; 0]);
}
