//! The variables that stand for the options of `smcc run`.

use serde_json::{Value, json};

use crate::mock::{Machine, Running};
use crate::support::{Run, SMCC};

const ALL: [(&str, &str); 17] = [
    ("SMCC_NAME", "api"),
    ("SMCC_SMS", "24"),
    ("SMCC_DEVICE", "1"),
    ("SMCC_CLASS", "latency"),
    ("SMCC_SLOWDOWN", "25%"),
    ("SMCC_BANDWIDTH", "30%"),
    ("SMCC_MEMORY", "1G"),
    ("SMCC_MPS", "off"),
    ("SMCC_ROUTE", "fence"),
    ("SMCC_VISIBLE_SMS", "partition"),
    ("SMCC_PROBE", "bytes;blocks,size=blocks=4K"),
    ("SMCC_KERNEL", "^add"),
    ("SMCC_REPORT", "report.json"),
    ("SMCC_MAPS", "maps.txt"),
    ("SMCC_FORMAT", "json"),
    ("SMCC_MAP", "blocks"),
    ("SMCC_ROWS", "3"),
];

#[test]
fn a_tenant_needs_no_flag() {
    let machine = Machine::new();
    let help = machine.smcc("run --help").succeed().stdout;
    assert_eq!(help.matches("[env: SMCC_").count(), ALL.len(), "{help}");

    let running = Running::start(machine.tenant("").envs(ALL));
    let (gpus, tenant) = (machine.gpus(), machine.first_tenant());
    let terms =
        ["name", "sms", "class", "slowdown", "bandwidth", "memory", "mps"].map(|it| &tenant[it]);
    assert_eq!(json!(terms), json!(["api", 24, "latency", 25.0, 30.0, 1 << 30, false]));
    assert_eq!((gpus.len(), &gpus[0]["name"]), (1, &json!("bbbbbbbb")));
    let ended = running.end();
    assert!(ended.status.success(), "{}", ended.stderr);
    let [report, maps] = ["report.json", "maps.txt"]
        .map(|it| serde_json::from_str::<Value>(&machine.read(it)).unwrap());
    assert_eq!(report["route"], "fence");
    assert!(report["maps"].as_array().unwrap().iter().any(|it| it["probe"] == "bytes"), "{report}");
    assert_eq!(Vec::from_iter(maps.as_array().unwrap().iter().map(|it| &it["map"])), ["blocks"]);
}

#[test]
fn a_bad_value_is_blamed_on_the_variable_or_the_flag_that_gave_it() {
    let machine = Machine::new();
    for (variable, value) in [
        ("SMCC_NAME", "a/b"),
        ("SMCC_SMS", "many"),
        ("SMCC_SMS", "133"),
        ("SMCC_DEVICE", "first"),
        ("SMCC_DEVICE", "2"),
        ("SMCC_CLASS", "fast"),
        ("SMCC_BANDWIDTH", "0.3"),
        ("SMCC_MEMORY", "20"),
        ("SMCC_MPS", "no"),
        ("SMCC_ROUTE", "any"),
        ("SMCC_VISIBLE_SMS", "all"),
        ("SMCC_PROBE", "nothing"),
        ("SMCC_KERNEL", "("),
        ("SMCC_KERNEL", "needs_a_probe"),
        ("SMCC_REPORT", "missing/report.json"),
        ("SMCC_MAPS", "missing/maps.json"),
        ("SMCC_FORMAT", "xml"),
        ("SMCC_ROWS", "x"),
    ] {
        let told = machine.run("-- true").env(variable, value).end().stderr;
        assert!(told.contains(variable), "{variable}={value}: {told}");
        let flag = variable.replace("SMCC_", "--").replace('_', "-").to_lowercase();
        let told =
            machine.run(&format!("{flag} {value} -- true")).env(variable, value).end().stderr;
        assert!(told.contains(&flag) && !told.contains(variable), "{flag} {value}: {told}");
    }
    for (variable, value) in [("SMCC_DIR", "/dev/shm"), ("SMCC_CONFIG", "no"), ("SMCC_MAP", "no")] {
        let told = machine.run("--name a --probe bytes -- true").env(variable, value).end().stderr;
        assert!(told.contains(&format!("smcc: error: {variable}: ")), "{told}");
    }
}

#[test]
fn values_may_have_any_case_stray_spaces_and_a_cr() {
    let machine = Machine::new();
    let as_typed = |(variable, value): (&'static str, &str)| match &variable["SMCC_".len()..] {
        "KERNEL" | "REPORT" | "MAPS" => (variable, format!("{value}\r")),
        "NAME" | "PROBE" | "MAP" => (variable, format!(" {} \r", value.replace(';', "; "))),
        _ => (variable, format!(" {} \r", value.to_uppercase())),
    };
    let mut command = machine.tenant("");
    command.envs(ALL.map(as_typed)).env("SMCC_DIR", format!("{}\r", machine.registry().display()));
    let running = Running::start(&mut command);
    let terms = || {
        json!(["sms", "class", "slowdown", "bandwidth"].map(|it| machine.first_tenant()[it].take()))
    };
    assert_eq!(terms(), json!([24, "latency", 25.0, 30.0]));
    let change = ["api\r", "--sms", " 32\r", "--class", "Latency ", "--bandwidth", "OFF\r"];
    machine.smcc("set").args(change).succeed();
    assert_eq!(terms(), json!([32, "latency", 25.0, null]));
    assert!(running.end().status.success());
    assert!(machine.read("report.json").contains(r#""route": "fence""#));
    assert!(machine.read("maps.txt").starts_with(r#"[{"probe":"blocks","map":"blocks""#));
}

#[test]
fn an_empty_variable_is_not_set() {
    let machine = Machine::new();
    let _running = Running::start(machine.tenant("").envs(ALL.map(|(name, _)| (name, ""))));
    assert_eq!(machine.first_tenant()["sms"], 132);
}

#[test]
fn the_program_inherits_none_and_cannot_start_another_tenant() {
    let machine = Machine::new();
    let seen = machine.run("-- env").envs(ALL).succeed().stdout;
    assert!(ALL.iter().all(|(name, _)| !seen.contains(&format!("{name}="))), "{seen}");
    let nested = machine.run("--").args([SMCC, "run", "--", "true"]).envs(ALL).end();
    assert!(nested.stderr.contains("inside another `smcc run`"), "{}", nested.stderr);
}

#[test]
fn the_commands_that_steer_tenants_take_no_notice_of_them() {
    let machine = Machine::new();
    let _running = machine.admit("--name train --sms 64 --probe bytes");
    let maps = machine.smcc("maps train").succeed().stdout;
    assert_eq!(machine.smcc("maps train").envs(ALL).succeed().stdout, maps);
    machine.smcc("set train --class latency").envs(ALL).succeed();
    let tenant = machine.first_tenant();
    assert_eq!(json!([tenant["sms"], tenant["bandwidth"]]), json!([64, null]));
}
