import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.captures import cli, write
from support.processes import eventually
from support.profiling import PROGRAM

from wavelens.collect.doctor import examine
from wavelens.hosts.host import Host
from wavelens.hosts.names import find_host
from wavelens.readers.thread_trace.att_files import find_decoder
from wavelens.runtime.context import Context


def test_repeats_on_another_host_feed_compare(client, gpubox):
    done = cli(
        "profile", "--host=gpubox", "--cwd=~", "--repeats=2", "--env=MODE=a=b", "--json", PROGRAM, "--launches=4"
    )
    reply = json.loads(done.stdout)
    assert (done.returncode, reply["runs"], reply["report"]["totals"]["hostCalls"]) == (0, 2, 4)
    assert json.loads(Path(reply["stdout"]).read_text()).items() >= {"cwd": str(gpubox.home), "MODE": "a=b"}.items()
    repeats = f"{reply['directory']}/repeat-*"
    assert client.tool("capture_compare", baseline=repeats, candidate=repeats)["baseline"]["runs"] == 2


def test_ctrl_c_reports_on_what_ran(client):
    argv = [sys.executable, "-m", "wavelens", "profile", "--", PROGRAM, "--then=wait", f"--ready={client.ready}"]
    defaults = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **defaults) as command:
        eventually(lambda: client.pids)
        command.send_signal(signal.SIGINT)
        stdout, stderr = command.communicate()
    assert command.returncode == 130 and "Traceback" not in stderr
    assert "gemm" in stdout and "1 run left 6 files in" in stdout


def test_the_doctor_prints_each_check(client):
    done = cli("doctor", STANDIN_ROCM="7.0")
    assert done.returncode == 0
    assert "with no live profiles" in done.stdout and "Upgrade to ROCm 7.1 or later." in done.stdout


def machine(root, *, target=90010, level="auto", kfd=True, scope=0, capabilities=0):
    write(root / "sys/class/kfd/kfd/topology/nodes/0/properties", "gfx_target_version 0", "drm_render_minor 0")
    for node in (1, 2):
        properties = (f"gfx_target_version {target}", f"drm_render_minor {127 + node}")
        write(root / f"sys/class/kfd/kfd/topology/nodes/{node}/properties", *properties)
        write(root / f"sys/class/drm/renderD{127 + node}/device/power_dpm_force_performance_level", level)
    write(root / "proc/sys/kernel/yama/ptrace_scope", scope)
    write(root / "proc/self/status", f"CapEff:\t{capabilities:016x}")
    write(root / ("dev/kfd" if kfd else "dev/null"))


def checks(root):
    return {check.name: check for check in examine(Host(), None, Context(), str(root))}


@pytest.fixture
def root(client, tmp_path, monkeypatch):
    for name in ("ROCM_PATH", "ROCPROF_ATT_LIBRARY_PATH", "LD_LIBRARY_PATH", "WAVELENS_DECODER"):
        monkeypatch.delenv(name, raising=False)
    write(tmp_path / "bin/nvidia-smi", "#!/bin/sh", 'echo "${NVIDIA_GPU-failed}"; [ "$NVIDIA_GPU" ]').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    return tmp_path / "root"


def test_a_machine_in_order_passes(root, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(root / "opt/rocm"))
    machine(root, scope=1, capabilities=0x80000)
    write(root / "opt/rocm/.info/version", "7.13.0")
    write(root / "opt/rocm/lib/librocprof-trace-decoder.so")
    write(root / "opt/rocm/bin/hipcc", "#!/bin/sh").chmod(0o755)
    found = checks(root)
    assert [(check.status, check.fix) for check in found.values()] == [("ok", None)] * 6
    assert (found["GPU"].detail, found["profiler"].detail) == ("2 × gfx90a", "rocprofv3 (ROCm 7.13.0)")


def test_the_doctor_the_readers_and_rocprofv3_get_the_same_decoder(root, client, monkeypatch):
    for name, folder in (("ROCPROF_ATT_LIBRARY_PATH", "a b"), ("WAVELENS_DECODER", "chosen")):
        decoder = write(root / folder / "librocprof-trace-decoder.so")
        monkeypatch.setenv(name, str(decoder.parent))
        assert checks(root)["decoder"].detail == str(find_decoder()) == str(decoder)
    reply = client.run(argv=["printenv", "ROCPROF_ATT_LIBRARY_PATH"])
    assert Path(reply["stdout"]).read_text() == f"{root}/chosen\n"
    # Our own setting says nothing of another machine.
    elsewhere = {check.name: check.detail for check in examine(find_host("docker:box"), None, Context(), str(root))}
    assert elsewhere["decoder"] == f"{root}/a b/librocprof-trace-decoder.so"


def test_each_lack_comes_with_its_fix(root):
    assert checks(root)["GPU"].detail == "none found"
    machine(root, target=120001, kfd=False, scope=1)
    found = checks(root)
    assert "--device /dev/kfd" in found["GPU"].fix and "gfx1201" in found["GPU"].detail
    assert "rocprof-trace-decoder" in found["decoder"].fix
    assert "ptrace_scope=0" in found["ptrace"].fix and "stable_std" in found["power state"].fix
    machine(root, target=120001, level="profile_standard", scope=3, capabilities=0x80000)
    found = checks(root)
    assert (found["GPU"].status, found["power state"].status) == ("ok", "ok") and "reboot" in found["ptrace"].fix


def test_a_compiler_without_its_headers_gets_the_package_of_its_own_release(root, tmp_path):
    complaint = "check.hip:1:10: fatal error: hip/hip_runtime.h file not found"
    write(tmp_path / "bin/hipcc", "#!/bin/sh", f"echo {complaint} >&2; echo 1 error generated; exit 1").chmod(0o755)
    write(tmp_path / "bin/dpkg-query", "#!/bin/sh", "echo installed amdrocm-runtime7.14").chmod(0o755)
    found = checks(root)["compilers"]
    assert (found.status, f"cannot compile a kernel: {complaint}" in found.detail) == ("warning", True)
    assert "apt install amdrocm-runtime-dev7.14" in found.fix
    assert "amdrocm-profiler-base7.14" in examine(Host(), "/no/rocprofv3", Context(), str(root))[1].fix


def test_an_nvidia_machine_skips_what_is_amds(root, monkeypatch):
    monkeypatch.setenv("NVIDIA_GPU", "NVIDIA H100")
    write(root.with_name("bin") / "nvcc", "#!/bin/sh", '[ "$2" = check.cu ]').chmod(0o755)
    found = checks(root)
    assert (found["GPU"].detail, found["compilers"].status) == ("1 × NVIDIA H100", "ok")
    assert [name for name, check in found.items() if check.status == "skipped"] == ["decoder", "ptrace", "power state"]
