//! The runtime's layers, whose imports only point down.

use std::path::{Path, PathBuf};

use regex::Regex;

/// From the top.
const LAYERS: [&str; 10] = [
    "intercept",
    "submit",
    "probes",
    "scheduler",
    "resources",
    "policy",
    "cuda",
    "os",
    "settings",
    "error",
];
/// The code that decides, which is tested and explored with no driver.
const PURE: [&str; 4] =
    ["policy", "scheduler/step.rs", "scheduler/reservation.rs", "scheduler/tuner.rs"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("runtime/src")
}

/// The code of each Rust file at or under `path`, without its comments.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|it| sources(&it.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code = text.lines().map(|line| line.split("//").next().unwrap()).collect();
    let name = path.strip_prefix(root()).unwrap().to_owned();
    Vec::from_iter((path.extension().unwrap() == "rs").then_some((name, code)))
}

/// The layers that a file names: from the crate's root, or by as many `super`s as lead there.
fn imports(file: &Path, code: &str) -> Vec<String> {
    let depth = file.components().count() - usize::from(file.ends_with("mod.rs"));
    let from_root = format!(r"(?:crate::|(?:super::){{{depth}}})(\{{[^;]*|\w+)");
    // Tests in a module of their own are one level further in.
    let code = code.split("#[cfg(test)]mod tests {").next().unwrap();
    let paths = Vec::from_iter(
        Regex::new(&from_root).unwrap().captures_iter(code).map(|it| it[1].to_owned()),
    );
    let words = paths.iter().flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_'));
    words.filter(|it| LAYERS.contains(it)).map(str::to_owned).collect()
}

#[test]
fn imports_only_point_down() {
    let level = |name: &str| {
        LAYERS.iter().position(|it| *it == name).unwrap_or_else(|| panic!("{name} is no layer"))
    };
    let mut seen = 0;
    for (file, code) in sources(&root()).into_iter().filter(|(it, _)| it != Path::new("lib.rs")) {
        let layer = Path::new(file.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        for import in imports(&file, &code) {
            assert!(level(&import) >= level(layer), "{} imports from {import}", file.display());
            seen += 1;
        }
    }
    assert!(seen > 100, "only {seen} imports were found");
}

#[test]
fn an_import_is_found_however_it_is_written() {
    let code = "use crate::{cuda, submit::Partition}; super::super::probes::f(); super::os::g();";
    assert_eq!(imports(Path::new("policy/route.rs"), code), ["cuda", "submit", "probes"]);
}

#[test]
fn what_decides_calls_no_driver_takes_no_lock_and_reads_no_clock() {
    let impure = r"\b(api|parking_lot|sync|thread|static \w+:|Instant|Registry|Signals|Stream|Function)\b|now\(\)";
    for (file, code) in PURE.iter().flat_map(|it| sources(&root().join(it))) {
        assert_eq!(Regex::new(impure).unwrap().find(&code), None, "{}", file.display());
    }
}
