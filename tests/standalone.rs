//! The manifest of `smcc rewrite`, and the samples that launch rewritten PTX by themselves.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use smcc_abi::companion::{Form, Twin, VERSION, YieldingTwin};
use smcc_abi::dispatch::{self, Dispatch, Room};
use smcc_abi::yielding::Saving;

use crate::support::{Folder, GPU, Run, SMCC, fixture};

fn sample(name: &str) -> PathBuf {
    fixture("../samples/standalone").join(name)
}

/// Rewrites the sample's kernel, and compiles the C sample.
fn prepare(options: &str) -> Folder {
    let folder = Folder::new();
    folder.clang("-O2 -g -S -emit-llvm -o k.ll").arg(sample("saxpy.cu")).succeed();
    folder.command(SMCC, &format!("rewrite k.ll -o k.ptx --report k.json {options}")).succeed();
    folder.command("nvcc", "-c -Xcompiler -Wall,-Wextra,-Werror").arg(sample("launch.c")).succeed();
    folder
}

#[test]
fn the_samples_plan_is_the_runtimes() {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(1));
    let (mut input, mut expected) = (String::new(), String::new());
    for _ in 0..2000 {
        let (width, polls, shared, sms) =
            (rng.u32(..5), rng.bool(), rng.u32(..99), rng.u32(1..200));
        let grid @ [x, y, z] =
            [18, 6, 5].map(|bits| (rng.u32(..1 << bits) >> rng.u32(..=bits)) + 1);
        let (per_sm, polls) = (rng.u32(1..33), polls && width <= 1);
        input += &format!("{width} {} {x} {y} {z} {shared} {sms} {per_sm}\n", u8::from(polls));
        let form = if width == 0 { Form::Single } else { Form::Loop { width } };
        let twin = Twin { form, parameters: 0, needs_whole_warps: false, polls, clusters: false };
        let room = Room { partition_sms: sms, fence_sms: sms, last_sm: !0, workers_per_sm: per_sm };
        let ([x, y, z], plan) = Dispatch::plan(twin, grid, shared, room);
        expected += &format!("{VERSION} {x} {y} {z} {}", dispatch::shared_bytes(shared));
        let plan = Dispatch { queue: 4096, tickets: 4096, ..plan };
        expected.extend(plan.values().map(|it| format!(" {it}")));
        let yielding = YieldingTwin { twin, thread_words: sms, shared_bytes: 16 * per_sm };
        let Saving { slot_bytes, threads_at, .. } =
            Saving::plan(yielding, grid[1] * grid[2], shared);
        expected += &format!(" {slot_bytes} {threads_at}\n");
    }
    folder.write("input", &input);
    folder.command("cc", "-o plan").arg(fixture("toolchain/plan.c")).succeed();
    let mut command = folder.command("./plan", "");
    command.args(Dispatch::PARAMETERS.iter().map(|it| it.name));
    let planned =
        command.stdin(std::fs::File::open(folder.path("input")).unwrap()).succeed().stdout;
    assert_eq!(planned.lines().count(), 2000);
    for ((planned, expected), input) in planned.lines().zip(expected.lines()).zip(input.lines()) {
        assert_eq!(planned, expected, "{input}");
    }
}

#[test]
fn the_manifest_tells_how_to_launch_a_probed_twin() {
    let folder = prepare("--probe blocks --probe bytes,size=traffic=8,set=traffic[1].bytes=258");
    let (manifest, ptx): (Value, _) =
        (folder.read("k.json").parse().unwrap(), folder.read("k.ptx"));
    let (probed, twin) = (&manifest["files"][0]["probed"][0], &manifest["files"][0]["kernels"][1]);
    assert_eq!((&probed["entry"], &probed["refusal"]), (&twin["kernel"], &Value::Null));
    let kinds = probed["sites"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(kinds.filter(|it| it.starts_with("global"))),
        ["global load", "global store"]
    );

    let entry = format!(".entry {}(", twin["companion"].as_str().unwrap());
    let declared = ptx.split_once(&entry).unwrap().1.split_once(')').unwrap().0.split(',');
    let declared = Vec::from_iter(declared.skip(4).map(|it| it.trim().replace('\t', "")));
    let stated = manifest["twin_parameters"].as_array().unwrap().iter();
    let stated = stated.map(|it| (it["type"].as_str().unwrap(), it["name"].as_str().unwrap()));
    let extras = [
        ("u32", "first_site"),
        ("u32", "kernel"),
        ("u32", "launch"),
        ("u64", "maps0"),
        ("u64", "maps1"),
    ];
    let stated =
        extras.into_iter().chain(stated).map(|(kind, it)| format!(".param .{kind} __smcc_{it}"));
    assert_eq!((declared, &twin["twin"]["parameters"]), (stated.collect(), &json!(9)));

    let (bytes, map) = (&manifest["probes"][1], &manifest["probes"][1]["maps"][0]);
    assert_eq!(bytes["initial"][0], json!({"at": 520, "bytes": [2, 1, 0, 0, 0, 0, 0, 0]}));
    let layout = ["values_at", "slots", "stride", "copies", "copy_stride"]
        .map(|it| map[it].as_u64().unwrap());
    assert_eq!((layout, &bytes["arena_bytes"]), ([512, 8, 8, 128, 128], &json!(512 + 128 * 128)));
    assert_eq!(map["value"][0]["name"], "bytes");
}

#[test]
#[ignore = "needs a GPU"]
fn the_samples_run_a_kernel_from_clang_partitioned_and_probed() {
    let (folder, _turn) = (prepare("--probe bytes"), GPU.read());
    folder.command("nvcc", "launch.o -o launch -cudart none -lcuda -ljansson").succeed();
    let in_rust = Path::new(SMCC).with_file_name("examples").join("launch");
    for (program, maps) in [
        (Path::new("./launch"), "traffic[0] bytes 8388608\ntraffic[1] bytes 4194304\n"),
        (&in_rust, "traffic[0] [8388608]\ntraffic[1] [4194304]\n"),
    ] {
        let ended =
            folder.command("timeout", "60").arg(program).args(["k.ptx", "k.json", "16"]).succeed();
        assert_eq!(ended.stdout, format!("saxpy is right, on 16 SMs\n{maps}"));
    }
}

/// Rewrites the kernel that is suspended, and compiles the sample that does so.
fn prepare_suspension() -> Folder {
    let folder = Folder::new();
    folder.command("nvcc", "-arch=sm_80 -ptx -o k.ptx").arg(sample("recurrence.cu")).succeed();
    folder.command(SMCC, "rewrite k.ptx --passes yield -o k.ptx --report k.json").succeed();
    folder
        .command("nvcc", "-c -O2 -Xcompiler -Wall,-Wextra,-Werror")
        .arg(sample("suspend.c"))
        .succeed();
    folder
}

#[test]
fn the_manifest_tells_how_to_launch_a_yielding_twin() {
    let folder = prepare_suspension();
    let (manifest, ptx): (Value, _) =
        (folder.read("k.json").parse().unwrap(), folder.read("k.ptx"));
    let kernel = &manifest["files"][0]["kernels"][0];
    assert_eq!(kernel["yielding_twin"]["width"], 1);
    let entry = format!(".entry {}(", kernel["yield_points"]["companion"].as_str().unwrap());
    let declared = ptx.split_once(&entry).unwrap().1.split_once(')').unwrap().0.split(',');
    let stated = [&manifest["twin_parameters"], &manifest["yielding"]["parameters"]];
    let stated = stated.into_iter().flat_map(|it| it.as_array().unwrap());
    let stated =
        stated.map(|it| format!(".param .{} __smcc_{}", it["type"], it["name"]).replace('"', ""));
    assert_eq!(Vec::from_iter(declared.skip(2).map(str::trim)), Vec::from_iter(stated));
}

#[test]
#[ignore = "needs a GPU"]
fn a_sample_suspends_a_kernel_and_resumes_it_on_other_sms() {
    let (folder, _turn) = (prepare_suspension(), GPU.write());
    folder.command("nvcc", "suspend.o -o suspend -cudart none -lcuda -ljansson").succeed();
    let ended = folder.command("timeout", "60 ./suspend k.ptx k.json 16").succeed();
    assert_eq!(ended.stdout, "64 blocks were suspended, and ended right on 16 SMs\n");
}
