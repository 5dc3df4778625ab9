//! Each way to install runs the main job, on a machine without the checkout or Rust.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use super::sandbox::{ALICE, ROOT, Sandbox};
use crate::support::*;

fn built(name: &str) -> String {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages");
        if env::var_os("GPUBROKER_TEST_PACKAGES_ARE_BUILT").is_none() {
            let output =
                builder(repository().join("scripts/build-test-packages")).arg(&folder).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        folder
    });
    FOLDER.join(name).display().to_string()
}

/// With the tarball's contents in its directory.
fn host_with_tarball() -> Host {
    let host = Host::simulating("p4d");
    host.run(&format!("tar -xf '{}'/*.tar.gz --strip-components 1", built("dist"))).ok();
    host
}

/// With the package whose name has this ending in its directory.
fn sandbox_with(ending: &str, visible: &[&Path]) -> Sandbox {
    let copy = format!("cp '{}'/*{ending} .", built("dist"));
    let sandbox = Sandbox::new(visible);
    sandbox.run(&copy).ok();
    sandbox
}

fn two_launches_share_a_p4d(sandbox: &Sandbox, bin: &str) {
    let _gates = ["first", "second"].map(|tag| sandbox.gate(tag));
    let _launches = [("first", ["0", "1", "2", "3"]), ("second", ["4", "5", "6", "7"])].map(|(tag, gpus)| {
        let line =
            format!("PATH={bin}:$PATH GPUBROKER_SIMULATE=p4d {OPEN_MPI_4} -n 4 gpubroker-shim hold {tag}");
        let launch = sandbox.start_as(ALICE, &line);
        assert_eq!(column(&sandbox.seats(tag, 4), "CUDA_VISIBLE_DEVICES"), gpus);
        launch
    });
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs the packaging tools and root")]
fn the_tarball_works_from_a_home_directory() {
    let sandbox = sandbox_with(".tar.gz", &[]);
    sandbox.run_as(ALICE, "mkdir ~/.local && tar -xf *.tar.gz -C ~/.local --strip-components 1").ok();
    two_launches_share_a_p4d(&sandbox, "~/.local/bin");

    let inside = |line: &str| sandbox.run_as(ALICE, &format!("cd ~/.local && {line}")).ok().to_owned();
    let is_dynamic = |name| inside(&format!("readelf --program-headers bin/{name}")).contains("INTERP");
    assert!(is_dynamic("gpubroker") && !is_dynamic("gpubroker-shim"));
    assert!(inside("PATH=$PWD/bin:$PATH man gpubroker-shim").contains("--ranks-per-gpu"));
    assert!(
        inside(". share/bash-completion/completions/gpubroker-shim; complete -p").ends_with("gpubroker-shim")
    );
    assert!(
        inside("cat share/doc/gpubroker/{LICENSE-{MIT,APACHE,musl,libunwind,zig},copyright}")
            .contains("\ntonic v")
    );
    let linked = inside(
        r"for folder in $(find $PWD/share/doc/gpubroker/docs -type d); do
            cd $folder && grep -ohP '\]\(\K[^)#:]+(?=[)#])' *.md | xargs ls -d || exit
          done",
    );
    assert!(linked.contains("../proto/gpubroker/v1"), "the manual's links lead somewhere");
    inside(
        "test -x share/gpubroker/hooks/slurm-task-prolog && ls lib/libgpubroker.{so,a} include/gpubroker.{h,f90}",
    );
    inside("XDG_RUNTIME_DIR=~ systemd-analyze --user --man=no verify gpubroker.service");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs the packaging tools")]
fn the_packaged_shim_and_library_pass_their_own_tests() {
    let host = host_with_tarball();
    assert_eq!(host.run("grep -c GLIBC_ bin/gpubroker-shim").stdout, "0\n", "it has no copy of glibc");
    other_tests_pass(
        "shim:: hooks::library:: pmix::preloading:: pmix::publishing::a_client_reads_its_own pmix::asking::mpi_init",
        &[("GPUBROKER_TEST_PREFIX", &host.path(""))],
    );
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs the packaging tools")]
fn nothing_that_is_packaged_needs_a_glibc_after_2_28() {
    let host = host_with_tarball();
    for file in ["bin/gpubroker", "lib/libgpubroker.so"] {
        let versions = format!(r"readelf --version-info {file} | grep -oP 'Name: GLIBC_2\.\K\d+' | sort -n");
        let newest: u32 = host.run(&versions).ok().lines().last().unwrap().parse().unwrap();
        assert!(newest <= 28, "{file} needs glibc 2.{newest}");
    }
    // An archive's symbols have no versions, so it is linked against that glibc's list of them.
    host.write(
        "app.c",
        r#"#include <gpubroker.h>
           int main(void) { gpubroker_seat seat; return gpubroker_init("--gpus 3", &seat) ? 1 : seat.gpus; }"#,
    );
    let cc = format!("ZIG_GLOBAL_CACHE_DIR={} python3 -m ziglang cc", built("zig"));
    let link = "-target $(uname -m)-linux-gnu.2.28 -Iinclude app.c lib/libgpubroker.a -lunwind -o app";
    host.run(&format!("PATH={}/packaging/bin:$PATH {cc} {link}", tools().display())).ok();
    host.run("PATH=$PWD/bin:$PATH ./app").fails(3, &[]);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs the packaging tools and root")]
fn the_deb_installs_upgrades_and_leaves_nothing_that_misleads_clients() {
    let sandbox = sandbox_with(".deb", &[]);
    let as_root = |line: &str| sandbox.run_as(ROOT, line).ok().to_owned();
    // No systemd runs, so this notes what it would be asked.
    sandbox.write("deb-systemd-invoke", "#!/bin/sh\necho \"$*\" >> /run/asked\n");
    as_root("mv deb-systemd-invoke /usr/local/bin && mkdir -p /run/systemd/system");
    let asked_by = |line: &str| as_root(&format!("{line} >&2 && cat /run/asked && rm /run/asked"));
    let enabled = || as_root("find /etc/systemd -name 'gpubroker.*' -printf '%f\\n' | sort");
    let (install, start) = ("dpkg --install *.deb", "start gpubroker.socket\nrestart gpubroker.service");

    assert_eq!(asked_by(install), start);
    assert_eq!(enabled(), "gpubroker.service\ngpubroker.socket");
    as_root(
        "id gpubroker && systemd-analyze --man=no verify gpubroker.service && ldconfig -p | grep libgpubroker",
    );
    two_launches_share_a_p4d(&sandbox, "/usr/bin");

    as_root("mkdir /run/gpubroker /var/lib/gpubroker && echo SERVE_OPTIONS=--pool=0 > /etc/gpubroker.conf");
    as_root("systemctl --root=/ disable gpubroker.service");
    assert_eq!(asked_by(install), start);
    assert_eq!(enabled(), "", "an upgrade keeps the admin's choice");
    as_root("test -d /run/gpubroker && grep pool=0 /etc/gpubroker.conf");

    assert_eq!(asked_by("dpkg --remove gpubroker"), "stop gpubroker.socket gpubroker.service");
    as_root("test ! -e /run/gpubroker && test -d /var/lib/gpubroker");
    assert_eq!(as_root("dpkg --purge gpubroker >&2 && find /etc /var/lib /usr/bin -name 'gpubroker*'"), "");
}

/// Alice has installed the wheel into `~/venv`.
pub(super) fn sandbox_with_wheel() -> Sandbox {
    let venv = tools().join("package");
    let python = fs::canonicalize(venv.join("bin/python")).unwrap();
    let prefix = python.ancestors().nth(2).filter(|prefix| *prefix != Path::new("/usr"));
    let sandbox = sandbox_with(".whl", &Vec::from_iter(prefix.into_iter().chain([venv.as_path()])));
    // There is no network, so protobuf comes from the tools.
    let install = format!(
        "{} -m venv ~/venv && echo {}/lib/python3*/site-packages > $(echo ~/venv/lib/python3*)/site-packages/tools.pth &&
         ~/venv/bin/pip install --no-index *.whl",
        python.display(),
        venv.display()
    );
    sandbox.run_as(ALICE, &install).ok();
    sandbox
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs the packaging tools and root")]
fn the_wheel_needs_neither_root_nor_rust() {
    let sandbox = sandbox_with_wheel();
    let program =
        "import gpubroker\nwith gpubroker.lease(gpus=2) as lease: print(lease.env['CUDA_VISIBLE_DEVICES'])";
    let unactivated =
        sandbox.run_as(ALICE, &format!("GPUBROKER_SIMULATE=p4d ~/venv/bin/python -c \"{program}\""));
    assert_eq!(unactivated.ok(), "0,1");
    sandbox.until(ALICE, "~/venv/bin/gpubroker status --simulate p4d | grep '0 leases'");
    sandbox.run_as(ALICE, "~/venv/bin/gpubroker stop --simulate p4d").ok();
    two_launches_share_a_p4d(&sandbox, "~/venv/bin");

    sandbox.run("ls gpubroker-*-cp39-abi3-*manylinux_2_28_$(uname -m).whl").ok();
}

/// It installs what is committed.
#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Open MPI and root")]
fn cargo_installs_both_binaries_from_git() {
    let root = built("installed");
    let sandbox = Sandbox::new(&[]);
    sandbox.run(&format!("cp -r '{root}/bin' cargo-bin")).ok();
    two_launches_share_a_p4d(&sandbox, "$PWD/cargo-bin");
}
