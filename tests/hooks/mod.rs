//! Probed copies and their twins: through the real ptxas, on the interpreter, and on a GPU.

mod assembler;
mod counts;
mod gpu;
mod known;
mod rig;

use std::path::Path;

use smcc_bpf::{Object, Options};
use smcc_passes::probe::{self, Instrumented, Probe};
use smcc_passes::{hook, partition};

use crate::support::{Folder, Run, clang, fixture};

/// No launch here fills a map of this size.
const ENTRIES: u32 = 4096;

/// One from `fixtures/probes`, or else a built-in.
pub fn load(name: &str) -> Probe {
    let (folder, file) = (Folder::new(), format!("{name}.bpf.c"));
    let (own, built_in) = (fixture("probes").join(&file), fixture("../passes/probes"));
    let flags = std::fs::read_to_string(built_in.join("compile_flags.txt")).unwrap();
    let mut clang = folder.command(clang(), &format!("{flags} -c -o probe.o -I"));
    clang.arg(&built_in).arg(if own.exists() { own } else { built_in.join(file) }).succeed();
    let options = Options { may_end_threads: true, ..Options::default() };
    let mut object =
        Object::load(&std::fs::read(folder.path("probe.o")).unwrap(), &options).unwrap();
    object.maps.iter_mut().for_each(|it| it.entries = it.entries.min(ENTRIES));
    Probe::new(object, true)
}

pub fn compile(source: &Path, flags: &str) -> String {
    let folder = Folder::new();
    folder.command("nvcc", &format!("-w {flags} -ptx -o out.ptx")).arg(source).succeed();
    folder.read("out.ptx")
}

pub fn instrument(ptx: &str, probes: &[Probe]) -> Instrumented {
    probe::instrument(ptx, probes, hook::Options::default(), Some(partition::Options::default()))
        .unwrap()
}
