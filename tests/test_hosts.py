"""Machines unlike this one: an ordinary user, no FUSE, little memory, a full disk, an fstab line.

Each test is a shell script in mount and process namespaces of its own, with its own /dev. So the
machine is never changed, and nothing outlives the script.
"""

import json
import os

import pytest

from samples import NUMBERS, wide_table
from support import H5MOUNT, MIB, NOBODY, SLACK_SECONDS, assert_refused, packed, tool, write

pytestmark = pytest.mark.root

PROLOGUE = f"""
set -e
mount -t tmpfs -o mode=755 tmpfs /dev
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/fuse c 10 229
mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin
touch /usr/local/sbin/h5mount
mount --bind "$0" /usr/local/sbin/h5mount
export PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
nobody() {{ setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@"; }}
eventually() {{ timeout {SLACK_SECONDS} sh -c "until $1; do sleep 0.05; done 2>/dev/null"; }}
"""


@pytest.fixture
def script(public):
    """Runs a script in a folder that belongs to the ordinary user and holds a.h5."""
    write(public / "a.h5", {"x": NUMBERS})
    os.chown(public, NOBODY, NOBODY)
    isolated = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return lambda text: tool(*isolated, "sh", "-c", PROLOGUE + text, H5MOUNT, cwd=public)


def assert_prints(result, expected):
    assert (result.returncode, result.stdout) == (0, expected), result.stderr


def test_ordinary_user_mounts_through_fusermount(script, public):
    text = """
        cp a.h5 a,allow_other.h5
        nobody h5mount a,allow_other.h5 mnt
        grep " $PWD/mnt fuse.h5mount ro," /proc/mounts | cut -d' ' -f4 | grep -v allow_other | grep -c user_id=65534
        nobody cat mnt/x@1.txt
        nobody h5mount -u mnt
        eventually '! test -e mnt'
        nobody h5mount a.h5 mnt -- cat mnt/x@2.txt
    """
    assert_prints(script(text), b"1\n4\n7\n")
    assert not (public / "mnt").exists()


def test_ordinary_users_killed_daemon_leaves_no_dead_mount(script):
    text = r"""
        nobody mkdir mnt
        nobody h5mount a.h5 mnt
        pid=$(nobody cat mnt/.h5mount/stats | sed -n 's/.*"pid": *\([0-9]*\).*/\1/p')
        kill -9 "$pid"
        eventually "! test -e /proc/$pid"
        eventually "setpriv --reuid=65534 --regid=65534 --clear-groups stat -f mnt >/dev/null"
        nobody ls mnt >/dev/null
    """
    assert_prints(script(text), b"")


def test_unreadable_source_fails_and_recovers(script):
    text = """
        reads='setpriv --reuid=65534 --regid=65534 --clear-groups cat mnt/x@1.txt'
        nobody h5mount a.h5 mnt
        $reads
        chmod 600 a.h5
        eventually "! $reads >/dev/null"
        chmod 644 a.h5
        eventually "$reads"
    """
    assert_prints(script(text), b"4\n4\n")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rm /dev/fuse; h5mount a.h5 mnt", ["/dev/fuse"]),
        ("rm /dev/fuse; nobody h5mount a.h5 mnt", ["/dev/fuse"]),
        ("chmod 600 /dev/fuse; nobody h5mount a.h5 mnt", ["/dev/fuse"]),
        ("chmod 600 a.h5; nobody h5mount a.h5 mnt", ["a.h5", "permission"]),
        (
            'mount --bind /dev/null "$(command -v fusermount3)"; nobody env PATH=/usr/local/sbin h5mount a.h5 mnt',
            ["fusermount3", "fuse3"],
        ),
        (
            "mount --bind /dev/null /etc/fuse.conf; nobody h5mount a.h5 mnt -o allow_other",
            ["user_allow_other"],
        ),
    ],
    ids=["no-device", "no-device-user", "closed-device", "unreadable-source", "no-fusermount", "no-allow-other"],
)
def test_refusal_names_the_cause(script, public, text, words):
    assert_refused(script(text), *words)
    assert not (public / "mnt").exists()


def test_cat_and_ls_need_no_fuse(script):
    assert_prints(script("rm /dev/fuse; nobody h5mount --ls a.h5; nobody h5mount --cat a.h5 x@1.txt"), b"x\n4\n")


@pytest.mark.parametrize(
    "command",
    [
        'mount -t fuse.h5mount -o cache-size=1M "$PWD/a.h5" mnt',
        'echo "$PWD/a.h5 $PWD/mnt fuse.h5mount ro,nofail,noauto,_netdev,cache-size=1M 0 0" >fstab; mount -T fstab mnt',
    ],
    ids=["mount", "fstab"],
)
def test_mount_command(script, command):
    text = f"mkdir mnt; {command}; cat mnt/x@1.txt; grep -c 'cache_limit.*{MIB}' mnt/.h5mount/stats; umount mnt; ls mnt"
    assert_prints(script(text), b"4\n1\n")


def test_default_cache_is_a_quarter_of_the_cgroup_limit(script):
    text = f"""
        mount -t tmpfs tmpfs /sys/fs/cgroup
        while IFS=: read -r _ controllers path; do
            mkdir -p "/sys/fs/cgroup/$controllers$path"
            case $controllers in
                "") echo {400 * MIB} >"/sys/fs/cgroup$path/memory.max" ;;
                memory) echo {400 * MIB} >"/sys/fs/cgroup/memory$path/memory.limit_in_bytes" ;;
            esac
        done </proc/self/cgroup
        h5mount a.h5 mnt -- cat mnt/.h5mount/stats
    """
    result = script(text)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["cache_limit"] == 100 * MIB


def test_full_cache_disk_gives_no_wrong_byte(script, public):
    table = wide_table(100_000, 8)
    write(public / "t.h5", {"t": table}, chunks=(5000,), compression="gzip", compression_opts=1)
    text = """
        mkdir cache
        mount -t tmpfs -o size=400k tmpfs cache
        h5mount t.h5 mnt --cache-dir cache -- cat mnt/t/m0
        h5mount --cat t.h5 t.bin --cache-dir cache
    """
    assert_prints(script(text), packed(table["m0"]) + table.tobytes())
