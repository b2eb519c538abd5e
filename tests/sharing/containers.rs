//! Tenants in containers of their own, under a daemon that is outside them all.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use super::{House, Tenant};
use crate::containers::contained;
use crate::mock::{MPS_TOOL, PIPES};
use crate::support::{Folder, Run, SMCC};

struct Daemon(Folder);

impl Daemon {
    fn start() -> Self {
        let folder = Folder::new();
        let mut tool = folder.command(MPS_TOOL, "-d");
        tool.envs([PIPES, "CUDA_MPS_LOG_DIRECTORY"].map(|it| (it, folder.path(""))));
        assert!(tool.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
        Self(folder)
    }

    fn ask(&self, command: &str) -> String {
        let (input, mut feed) = std::io::pipe().unwrap();
        writeln!(feed, "{command}").unwrap();
        drop(feed);
        let mut tool = self.0.command("timeout", &format!("10 {MPS_TOOL}"));
        tool.env(PIPES, self.0.path("")).stdin(input).end().stdout
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.ask("quit");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn containers_fill_the_gpu_side_by_side() {
    let house = House::new();
    let daemon = Daemon::start();
    let start = |name: &str, sms| {
        let mut run = house.run(name, &format!("--sms {sms}"), "tenant");
        let command = contained(&house.folder, name, run.env(PIPES, daemon.0.path("")));
        Tenant::new(command, house.folder.path(&format!("{name}.json")))
    };
    let (mut api, mut train) = (start("api", 64), start("train", 68));
    // Each fills its SMs with blocks that wait for all the other's, so they can share no SM.
    let place = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    api.tell(&format!("meet_other {} 0 132", place.path().display()));
    train.tell(&format!("meet_other {} 64 132", place.path().display()));
    assert_eq!([api.hear(), train.hear()], ["ok"; 2], "{}", daemon.0.read("control.log"));

    api.report();
    contained(&house.folder, "operator", &house.folder.command(SMCC, "set train --sms 100"))
        .succeed();
    assert_eq!(train.ask("census"), "sms 100");
    train.report();
}

/// That is how a dying client finds itself.
#[test]
#[ignore = "needs a GPU"]
fn the_daemon_lists_a_client_with_its_namespace() {
    let house = House::new();
    let daemon = Daemon::start();
    let mut run = house.run("t", "--sms 64 --device 0", "tenant");
    run.env(PIPES, daemon.0.path(""));
    let mut tenant = Tenant::new(run, house.folder.path("t.json"));
    assert_eq!(tenant.ask("census"), "sms 64");
    let (pid, server) = (tenant.ask("pid"), daemon.ask("get_server_list"));
    let namespace = Path::new("/proc/self/ns/pid").metadata().unwrap().ino().to_string();
    let is_it = |row: &str| {
        let words = Vec::from_iter(row.split_whitespace());
        matches!(words[..], [client, _, its, ref rest @ ..]
            if client == pid && its == server.trim() && rest.contains(&&*namespace))
    };
    let listing = daemon.ask("ps");
    assert!(listing.lines().any(is_it), "{pid} of {server} in {namespace}:\n{listing}");
}
