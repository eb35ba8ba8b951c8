"""The examples in docs/examples, and the ways in which a system starts h5mount."""

import signal
import sys

import h5py
import pytest

import support
from test_cookbook import DOCS, installed


@pytest.fixture(scope="module")
def sample(module_source):
    path = module_source.with_name("run.h5")
    support.output(sys.executable, DOCS / "examples/make_samples.py", path)
    return path


def stored(sample, name):
    with h5py.File(sample) as file:
        return file[name][...]


def test_dask_workers_each_mount_the_file_and_reduce_their_share(sample, tmp_path):
    environment = installed(tmp_path) | {"TMPDIR": str(tmp_path)}
    mean = support.output(
        sys.executable, DOCS / "examples/dask_mean.py", sample, "sim/field", env=environment, timeout=120
    )
    assert float(mean) == stored(sample, "sim/field").mean()
    assert f"\n{mean.decode()}" in (DOCS / "clusters.md").read_text()
    assert not [point for point in support.mount_table() if tmp_path in point.parents]


def test_slurm_task_sums_its_frame(sample, tmp_path):
    slurm = {"SLURM_JOB_ID": "41", "SLURM_ARRAY_TASK_ID": "3", "SLURM_CPUS_PER_TASK": "2", "TMPDIR": str(tmp_path)}
    total = support.output("bash", DOCS / "examples/frames.sbatch", sample, env=installed(tmp_path) | slurm)
    assert float(total) == stored(sample, "sim/field")[3, :, 0].sum()
    assert not (tmp_path / "h5mount-41").exists()


def test_command_of_the_systemd_unit_mounts_until_sigterm(sample, mount, tmp_path):
    unit = (DOCS.parent / "packaging/h5mount@.service").read_text()
    (command,) = (line.removeprefix("ExecStart=") for line in unit.splitlines() if line.startswith("ExecStart="))
    m = mount.point()
    settings = {"SOURCE": str(sample), "DIR": str(m.path), "OPTIONS": "--cache-size 2M"}
    daemon = m.spawn("sh", "-c", f"exec {command}", env=installed(tmp_path) | settings)
    support.eventually(m.is_mounted)
    assert support.read(m / "sim/field") == stored(sample, "sim/field").tobytes()
    assert m.stats()["cache_limit"] == 2 * support.MIB
    daemon.send_signal(signal.SIGTERM)
    assert daemon.wait(support.SLACK_SECONDS) == 0
    assert not m.is_mounted()


@pytest.mark.root
@pytest.mark.parametrize(
    "arguments", ["-t fuse.h5mount {sample} mnt -o {options}", "-T fstab {point}"], ids=["type", "fstab"]
)
def test_mount_command(arguments, sample, tmp_path):
    point, options = tmp_path / "mnt", "ro,nosuid,nodev,nofail,allow_other,cache-size=2M,show=npy"
    point.mkdir()
    (tmp_path / "fstab").write_text(f"{sample} {point} fuse.h5mount {options} 0 0\n")
    # mount(8) clears PATH, so h5mount has to be in a standard place, which only this namespace sees.
    script = f"""
        mount -n --bind bin /usr/local/sbin
        mount -n {arguments.format(sample=sample, point=point, options=options)}
        trap 'umount -n mnt' EXIT
        findmnt -n -o FSTYPE mnt
        ls mnt/sim | grep field
        cat mnt/sim/particles/energy@1.txt
    """
    printed = support.output("unshare", "--mount", "sh", "-ec", script, cwd=tmp_path, env=installed(tmp_path))
    assert printed.split() == [b"fuse.h5mount", b"field", b"field.npy", b"1.75"]
