//! `--smcc-probe`: probes that are built into a program.

use serde_json::{Value, json};

use crate::builds::project;
use crate::support::{Folder, GPU, Run, SMCC, fixture};
use crate::toolchain::{Code, copy_toolkit, images, names_in, probed_copy, real_nvcc};

fn with_kernels() -> Folder {
    let folder = project();
    folder.command("cp", "").arg(fixture("toolchain/modes.cu")).arg("k.cu").succeed();
    folder
}

/// Checks that each kernel has one probed copy, and that both have twins.
#[track_caller]
fn assert_probed(image: &Value) {
    let kernels = image["kernels"].as_array().unwrap();
    assert!(!kernels.is_empty(), "{image:#}");
    for kernel in kernels {
        let [copy] = &kernel["probed"].as_array().unwrap()[..] else { panic!("{image:#}") };
        assert!(kernel["twin"].is_string() && copy["twin"].is_string(), "{image:#}");
    }
}

#[test]
fn cubins_and_ptx_get_copies_and_the_originals_stay() {
    let folder = with_kernels();
    let probes = "--smcc-probe=bytes --smcc-probe=count.bpf.c --smcc-probe=bytes";
    for flags in
        ["-arch=sm_75", "-arch=sm_87", "-arch=sm_90 -G", "-arch=sm_120 -lineinfo -rdc=true"]
    {
        folder.command("nvcc", &format!("{flags} -cubin k.cu -o plain.cubin")).succeed();
        let line = format!("{flags} {probes} -fatbin k.cu --keep");
        let messages = folder.command(SMCC, &line).succeed().stderr;
        assert!(!messages.contains("smcc"), "{messages}");
        for image in images(&folder, "k.fatbin") {
            assert_eq!(image["probes"], json!(["bytes", "count.bpf.c"]), "{flags}");
            assert_probed(&image);
        }
        let cubin = format!("k.{}.cubin", flags.split(['=', ' ']).nth(1).unwrap());
        Code::of(&folder.path(&cubin))
            .assert_extends(&Code::of(&folder.path("plain.cubin")), flags);
    }
}

#[test]
fn copies_survive_the_device_link_and_need_no_library() {
    let folder = with_kernels();
    let nvcc = copy_toolkit(&folder);
    for flag in ["-rdc=true", "-dlto"] {
        let line =
            format!("--smcc-probe=blocks {} -arch=sm_90 {flag} main.cu scale.cu", nvcc.display());
        folder.command(SMCC, &line).succeed();
        assert_probed(&images(&folder, "a.out")[0]);
        assert_eq!(folder.command("./a.out", "").succeed().stdout, "ran\n");
    }
}

#[test]
fn ptx_keeps_its_probes_unless_others_are_named() {
    let folder = with_kernels();
    folder.command(SMCC, "--smcc-probe=bytes -arch=sm_90 -ptx k.cu").succeed();
    for (flag, probe) in [("--smcc-no-ptx", "bytes"), ("--smcc-probe=blocks", "blocks")] {
        folder.command(SMCC, "-arch=sm_90 -cubin k.ptx").arg(flag).succeed();
        let image = &images(&folder, "k.cubin")[0];
        assert_eq!(image["probes"], json!([probe]));
        assert_probed(image);
        assert_eq!(
            probed_copy(&folder, "k.cubin") == probed_copy(&folder, "k.ptx"),
            probe == "bytes"
        );
    }
}

#[test]
fn a_probe_is_the_same_from_any_folder() {
    let folder = with_kernels();
    let [here, below] = [("", "."), ("crate", "..")].map(|(start, up)| {
        let line = format!("--smcc-probe={up}/count.bpf.c -ptx {up}/k.cu -o {up}/k.ptx");
        let mut smcc = folder.command(SMCC, &line);
        smcc.arg("-MD").current_dir(folder.path(start)).succeed();
        // The stamp is a digest of the probe's object, by which `smcc run` tells probes apart.
        let rule = folder.read("k.d");
        let stamp = rule.split_whitespace().find(|it| it.ends_with("smcc_stamp.h")).unwrap();
        std::fs::read_to_string(stamp).unwrap().lines().next().unwrap().to_owned()
    });
    assert_eq!(here, below);
}

#[test]
fn a_bad_probe_is_refused_before_nvcc_starts() {
    let folder = with_kernels();
    folder
        .write("wild.bpf.c", folder.read("count.bpf.c").replace("(sum, STEP)", "(sum + 1, STEP)"));
    folder.write("typo.bpf.c", "oops");
    let before = names_in(&folder.path(""));
    for (option, cause) in [
        ("--smcc-probe=wild.bpf.c", "wild.bpf.c:12"),
        ("--smcc-probe=typo.bpf.c", "clang could not compile typo.bpf.c"),
        ("--smcc-probe=byte", "there is no probe `byte`"),
        ("--smcc-probe", "--smcc-probe=P"),
    ] {
        let ended = folder.command(SMCC, "--keep -c k.cu").arg(option).end();
        assert!(ended.status.code() == Some(1) && ended.stderr.contains(cause), "{}", ended.stderr);
        assert_eq!(names_in(&folder.path("")), before);
    }
}

#[test]
fn copies_that_ptxas_refuses_are_listed_and_the_twins_stay() {
    let folder = with_kernels();
    let (nvcc, ptxas) = (copy_toolkit(&folder), real_nvcc().with_file_name("ptxas"));
    let fussy = "for it; do case $it in /proc/*) grep -q _probed_ $it && exit 1;; esac; done";
    folder.write("fussy", format!("#!/bin/sh\n{fussy}\nexec {ptxas:?} \"$@\"\n"));
    folder.command("install", "fussy real/bin/ptxas").succeed();
    let line =
        format!("{} --smcc-probe=bytes --smcc-remarks -arch=sm_90 -fatbin k.cu", nvcc.display());
    let remarks = folder.command(SMCC, &line).succeed().stderr;
    assert!(remarks.contains("divide: not probed: ptxas refused"), "{remarks}");
    for image in images(&folder, "k.fatbin") {
        let kernel = &image["kernels"][0];
        let why = kernel["not_probed"].as_str().unwrap_or_default();
        assert!(why.starts_with("ptxas refused") && kernel["twin"].is_string(), "{image:#}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn smcc_run_collects_what_a_built_in_probe_counts() {
    let folder = project();
    folder.write("step.h", "#define STEP 3\n");
    folder.write(
        "k.cu",
        "__global__ void k() {}
        int main() { k<<<1001, 64>>>(); return cudaDeviceSynchronize(); }",
    );
    // With no PTX, the count can only come from the copies that are built in.
    let line = "--smcc-probe=count.bpf.c --smcc-no-ptx -arch=native k.cu";
    for flags in ["", "-rdc=true"] {
        folder.command(SMCC, &format!("{line} {flags}")).succeed();
        let _shared = GPU.read();
        assert_eq!(folder.command("timeout", "60 ./a.out").succeed().stderr, "");
        for route in ["fence", "twin"] {
            let line = format!("run --sms 33 --mps off --route {route} -- timeout 60 ./a.out");
            let maps = folder.command(SMCC, &line).succeed().stderr;
            let count = (1001 * 64 * 3).to_string();
            assert!(maps.replace(',', "").contains(&count), "{flags} {route}: {maps}");
        }
    }
}
