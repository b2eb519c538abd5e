//! Twins and probes for code that a program loads or compiles as it runs.

use std::fs;
use std::process::Command;

use super::{PLAIN, Rig, Session, build_nvrtc, compile_kernels};
use crate::support::{Run, SMCC};
use crate::toolchain::extract_twinned;

pub const WAYS: [&str; 7] =
    ["data", "options", "file", "library_data", "library_file", "link_data", "link_file"];
const TWINS: &str = "--sms 16 --route twin";

/// `program`, loading a copy of `kernels.ptx`.
fn loading(rig: &Rig, options: &str, way: &str) -> Command {
    rig.write("image", rig.read("kernels.ptx"));
    rig.run(options, &format!("{way} image"))
}

#[test]
fn ptx_gets_twins_and_probes_however_it_is_loaded() {
    let (rig, mut first) = (Rig::new(), None);
    for way in WAYS {
        let session = Session::start(&rig, &mut loading(&rig, TWINS, way)).say("launch add 9");
        rig.smcc("attach t counter.bpf.c").succeed();
        session.say("launch add 9; unload").end().assert_no_warning();
        assert_eq!(rig.kernels(), ["add twin", "add probed twin"], "{way}");
        let cached = rig.cached("twins.ptx");
        assert_eq!((cached.len(), &cached), (1, &*first.get_or_insert(cached.clone())), "{way}");
    }
}

#[test]
fn a_module_that_gets_the_handle_of_an_unloaded_one_gets_its_own_probed_copies() {
    let rig = Rig::new();
    for way in ["file", "library_file"] {
        let next = rig.read("kernels.ptx").replace("%ctaid.x", "%ctaid.z");
        rig.write("next", next);
        let mut command = loading(&rig, "--route fence --probe counter.bpf.c", way);
        let session = Session::start(&rig, &mut command).say("launch; replace");
        rig.write("loaded.ptx", "");
        session.say("launch").end().assert_no_warning();
        assert!(rig.read("loaded.ptx").contains("add__smcc2_probed"), "{way}");
    }
}

#[test]
fn the_programs_own_ptx_is_loaded_if_the_driver_refuses_the_twins() {
    let rig = Rig::new();
    for way in WAYS {
        let mut command = loading(&rig, TWINS, way);
        Session::start(&rig, command.env("MOCK_REFUSE", "twins")).say("launch add 9").end();
        assert_eq!(rig.kernels(), ["add"], "{way}");
    }
}

#[test]
fn the_programs_own_ptx_is_loaded_if_smcc_fails_or_is_not_wanted() {
    let rig = Rig::new();
    let own = rig.read("kernels.ptx");
    for (options, text) in [(TWINS, format!("{own}\n.func broken( {{")), ("--route fence", own)] {
        rig.write("image", &text);
        rig.start(options, "options image").say("launch add 9").end().assert_no_warning();
        assert_eq!((rig.kernels(), rig.read("loaded.ptx")), (vec!["add".into()], text));
        fs::remove_file(rig.path("loaded.ptx")).unwrap();
    }
}

#[test]
fn a_fatbin_is_loaded_as_it_is() {
    let rig = Rig::new();
    compile_kernels(&rig, "nvcc", &format!("{PLAIN} -arch=compute_90 -o image"));
    rig.start(TWINS, "data image").say("launch add 9").end();
    assert_eq!((rig.kernels(), rig.cached("twins.ptx")), (vec!["add".into()], vec![]));
}

#[test]
fn a_carried_cubin_gives_twins_and_probes_however_it_is_loaded() {
    let rig = Rig::new();
    compile_kernels(&rig, SMCC, "-arch=sm_90 -cubin -o outer.cubin");
    let image = "--image3=kind=elf,sm=90,file=outer.cubin";
    rig.command("fatbinary", &format!("-64 --create=packed.fatbin {image}")).succeed();
    fs::copy(rig.path("outer.cubin"), rig.path("inner.cubin")).unwrap();
    extract_twinned(&rig, "inner.cubin");
    for (file, way) in [
        ("outer.cubin", "data"),
        ("outer.cubin", "file"),
        ("outer.cubin", "library_file"),
        ("packed.fatbin", "library_data"),
        ("inner.cubin", "data"),
    ] {
        fs::copy(rig.path(file), rig.path("image")).unwrap();
        let session = rig.start(TWINS, &format!("{way} image")).say("launch add 9");
        rig.smcc("attach t counter.bpf.c").succeed();
        session.say("launch add 9").end().assert_no_warning();
        assert_eq!(rig.kernels(), ["add twin", "add probed twin"], "{way} {file}");
    }
}

#[test]
fn the_drivers_linker_gives_a_cubin_that_lists_no_twin() {
    let rig = Rig::new();
    Session::start(&rig, &mut loading(&rig, TWINS, "link_data")).say("launch add 9").end();
    assert_eq!(rig.kernels(), ["add twin"]);
    assert_lists_no_twin(&rig, "handed.cubin");
}

#[track_caller]
fn assert_lists_no_twin(rig: &Rig, cubin: &str) {
    let listing = rig.command("cuobjdump", "-res-usage").arg(cubin).succeed().stdout;
    assert!(listing.contains("Function add:") && !listing.contains("__smcc"), "{listing}");
}

#[test]
fn nvrtcs_cubins_get_twins_and_probes_however_it_is_reached() {
    let rig = Rig::new();
    let libraries = build_nvrtc(&rig, "-shared -fPIC -l:libnvrtc.so.13 -o nvrtc.so");
    let path = std::env::join_paths([rig.path(""), libraries]).unwrap();
    let compile = |command: &mut Command, options: &str| {
        // NVRTC's cache needs the real driver.
        command.args(["./nvrtc", "kernels.cu", "image", "-arch=sm_90", "--no-cache"]);
        command.args(options.split_whitespace()).env("LD_LIBRARY_PATH", &path).succeed();
        rig.command("cuobjdump", "-sass -fun add image").succeed().stdout
    };
    for (flags, options) in [
        ("-l:libnvrtc.so.13", ""),
        ("-DLOOKS_UP", "-lineinfo --fmad=false"),
        ("-DHOST", "-Xptxas=-O1 --maxrregcount=40"),
    ] {
        build_nvrtc(&rig, &format!("{flags} -o nvrtc"));
        let own = compile(&mut rig.command("env", ""), options);
        assert!(own.contains("EXIT"), "{own}");
        assert_eq!(compile(&mut rig.smcc("run --mps off --"), options), own);
        assert_lists_no_twin(&rig, "image");
        let session = rig.start(TWINS, "data image").say("launch add 9");
        rig.smcc("attach t counter.bpf.c").succeed();
        session.say("launch add 9").end().assert_no_warning();
        assert_eq!(rig.kernels(), ["add twin", "add probed twin"], "{flags}");
    }

    // With no ptxas, it can still be probed.
    compile(rig.smcc("run --mps off --").env("PATH", "").env_remove("CUDA_HOME"), "");
    let session = rig.start(TWINS, "data image").say("launch add 9");
    rig.smcc("attach t counter.bpf.c").succeed();
    session.say("launch add 9").end().assert_no_warning();
    assert_eq!(rig.kernels(), ["add", "add probed twin"]);
}
