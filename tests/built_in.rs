//! The built-in probes in a kernel whose answers are known.

use serde_json::{Value, json};

use crate::support::{Folder, GPU, Run, SMCC, fixture};

const PROBES: [&str; 7] =
    ["bytes", "coalescing", "banks", "divergence", "tensor", "blocks", "memtrace"];

fn options(probes: &[&str]) -> String {
    probes.iter().map(|it| format!("--probe {it} ")).collect()
}

/// The columns that matter of a probe's rows, and what they must be for three blocks of two warps.
fn answer(probe: &str) -> (&'static str, Value) {
    match probe {
        "bytes" => ("kind bytes", json!([["global load", 768], ["global store", 480]])),
        "coalescing" => {
            ("kind requests sectors", json!([["global load", 6, 192], ["global store", 6, 15]]))
        }
        "banks" => {
            ("kind requests conflicts", json!([["shared load", 6, 0], ["shared store", 6, 186]]))
        }
        "divergence" => ("branches divergent", json!([[6, 3]])),
        "tensor" => ("instructions operations", json!([[6, 6 * 2 * 16 * 8 * 8]])),
        "blocks" => ("kernel x", json!([["known", 0], ["known", 1], ["known", 2]])),
        _ => {
            let loads = (0..6).map(|_| json!(["global load", u32::MAX]));
            let stores =
                [u32::MAX, 0xff].repeat(3).into_iter().map(|it| json!(["global store", it]));
            ("kind lanes", loads.chain(stores).collect())
        }
    }
}

#[test]
fn the_kernel_has_one_site_of_each_kind_and_takes_them_all_at_once() {
    let folder = Folder::new();
    folder.command("nvcc", "-arch=sm_90 -ptx").arg(fixture("bpf/known.cu")).succeed();
    let ptx = folder.read("known.ptx");
    let marks =
        ["ld.global", "st.global", "ld.volatile.shared", "st.volatile.shared", "mma.", " bra"];
    assert_eq!(marks.map(|it| ptx.matches(it).count()), [1; 6], "{ptx}");
    let words = format!("rewrite known.ptx -o probed.ptx {}", options(&PROBES));
    folder.command(SMCC, &words).succeed();
    assert!(folder.read("probed.ptx").contains("known__smcc2_probed_p2_m7"));
    folder.command("ptxas", "-arch=sm_90 probed.ptx -o probed.cubin").succeed();
    // At a `YIELD`, the lanes that do not write to a ring would go on without those that do.
    let code = folder.command("nvdisasm", "-c probed.cubin").succeed().stdout;
    let is_copy = |it: &&str| it.starts_with("known__smcc2_probed") && !it.contains("_loop");
    let copy = code.split("\n.text.").find(is_copy).unwrap();
    assert!(copy.contains("ATOMG") && !copy.contains("YIELD"), "{copy}");
}

#[test]
#[ignore = "needs a GPU"]
fn each_is_exact_alone_and_beside_the_others() {
    let folder = Folder::new();
    folder.command(SMCC, "-arch=native -o known").arg(fixture("bpf/known.cu")).succeed();
    let _shared = GPU.read();
    let runs = PROBES.chunks(1).map(|it| (it, "fence"));
    for (probes, route) in runs.chain([(&PROBES[..], "fence"), (&PROBES, "twin")]) {
        let words = format!("run --mps off --route {route} {} --maps maps.json", options(probes));
        let mut command = folder.command(SMCC, &format!("{words} -- timeout 60 ./known"));
        let stderr = command.succeed().stderr;
        let maps: Vec<Value> = serde_json::from_str(&folder.read("maps.json")).unwrap();
        assert!(maps.len() == probes.len() && !stderr.contains("warning"), "{words}: {stderr}");
        for map in maps {
            let (columns, expected) = answer(map["probe"].as_str().unwrap());
            let pick = |row: &Value| Value::from_iter(columns.split(' ').map(|it| row[it].clone()));
            let mut found = Vec::from_iter(map["rows"].as_array().unwrap().iter().map(pick));
            let mut expected = expected.as_array().unwrap().clone();
            [&mut found, &mut expected].into_iter().for_each(|it| it.sort_by_key(Value::to_string));
            assert_eq!(found, expected, "{words}: {map}");
        }
    }
}
