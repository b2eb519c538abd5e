//! Triton with smcc as its ptxas, and PyTorch with smcc as its toolkit.

use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, GPU, Run, SMCC, fixture};
use crate::toolchain::{Code, images, probed_copy, real_nvcc};
use crate::yielding::with_random_holds;

const PTXAS: [&str; 2] = ["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"];

fn with_toolkit() -> Folder {
    let folder = Folder::new();
    folder.command(SMCC, "toolkit cuda").succeed();
    folder
}

/// Runs a script with caches of its own, after the words of `launcher`.
fn python(folder: &Folder, launcher: &[&str], script: &str) -> Command {
    let mut command = folder.command("timeout", "200");
    command.args(launcher).args(["python3", "-B"]).arg(fixture("frameworks").join(script));
    command.envs(PTXAS.map(|it| (it, folder.path("cuda/bin/ptxas"))));
    command.envs(["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"].map(|it| (it, folder.path(it))));
    command
}

#[test]
fn tritons_kernels_get_twins_though_its_cache_has_them_without() {
    let (folder, ptxas) = (with_toolkit(), real_nvcc().with_file_name("ptxas"));
    let code = || ["add.cubin", "square.cubin"].map(|it| Code::of(&folder.path(it)));
    for gpu in ["90", "120"] {
        python(&folder, &[], "triton_offline.py")
            .arg(gpu)
            .envs(PTXAS.map(|it| (it, &ptxas)))
            .succeed();
        let plain = code();
        python(&folder, &[], "triton_offline.py").arg(gpu).succeed();
        code().iter().zip(&plain).for_each(|(ours, plain)| ours.assert_extends(plain, gpu));
        assert_eq!(images(&folder, "square.cubin")[0]["carries_ptx"], true);
    }
}

#[test]
fn tritons_kernels_get_probes() {
    let folder = with_toolkit();
    let mut triton = python(&folder, &[], "triton_offline.py");
    triton.arg("90").env("PTXAS_OPTIONS", "--smcc-probe=bytes").succeed();
    for kernel in ["add", "square"] {
        assert!(probed_copy(&folder, &format!("{kernel}.cubin")).starts_with(kernel));
    }
}

const AS_TWINS: [&str; 7] =
    [SMCC, "run", "--sms=33", "--route=twin", "--mps=off", "--report=report.json", "--"];

/// Checks that a kernel with this in its name was launched, and always as a twin.
#[track_caller]
fn assert_ran_as_twin(folder: &Folder, name: &str) {
    let report: Value = serde_json::from_str(&folder.read("report.json")).unwrap();
    let kernels = report["kernels"].as_array().unwrap().iter();
    let chosen = kernels.filter(|it| it["demangled"].as_str().unwrap().contains(name));
    let rows = Vec::from_iter(chosen.flat_map(|it| it["launches"].as_array().unwrap()));
    assert!(!rows.is_empty() && rows.iter().all(|it| it["route"] == "twin"), "{name}: {report:#}");
}

#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn triton_and_torch_compile_run_as_twins() {
    let (folder, _shared) = (with_toolkit(), GPU.read());
    python(&folder, &AS_TWINS, "triton_online.py")
        .env("TORCHINDUCTOR_COMPILE_THREADS", "1")
        .succeed();
    assert_ran_as_twin(&folder, "double");
    assert_ran_as_twin(&folder, "triton_poi_fused");
}

#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn tritons_products_and_attention_are_suspended_and_give_a_plain_runs_bits() {
    let (folder, _alone) = (with_toolkit(), GPU.write());
    let run = |launcher: &[&str]| {
        let mut python = python(&folder, launcher, "triton_suspended.py");
        python.env("PTXAS_OPTIONS", "--smcc-yield-points").succeed().stdout
    };
    // A yielding twin needs a fence with no spare SMs.
    let launcher = AS_TWINS.map(|it| if it.starts_with("--sms") { "--sms=8" } else { it });
    let expected = run(&[]);
    assert_eq!(with_random_holds(&folder, || run(&launcher)), expected);
    let report: Value = folder.read("report.json").parse().unwrap();
    let kernels = report["kernels"].as_array().unwrap();
    for name in ["product", "persistent_product", "product_by_tma", "attention"] {
        let kernel = kernels.iter().find(|it| it["name"] == name).unwrap();
        assert!(kernel["suspensions"].as_u64() > Some(0), "{kernel}");
    }
}

#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn a_pytorch_extension_runs_as_a_twin() {
    let (folder, _shared) = (with_toolkit(), GPU.read());
    python(&folder, &AS_TWINS, "extension.py").env("CUDA_HOME", folder.path("cuda")).succeed();
    assert_ran_as_twin(&folder, "triple_each");
}
