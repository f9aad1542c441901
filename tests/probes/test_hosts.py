"""What a worker finds out about its host: its GPUs, and whether it is BUSY."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.faults.site import Site
from xce.model.policies import HostSettings
from xce.worker import nvml
from xce.worker.busy import Gauge, Load

GIB = 1 << 30
ALL = {"GPU-aa00": "rtx4090", "GPU-aa22": "h100", "MIG-cc00": "a100-3g.20gb", "MIG-cc22": "a100-1g.5gb"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in for NVIDIA's library needs a C compiler called cc")
    path = tmp_path_factory.mktemp("driver") / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("fake_nvml.c")], check=True)
    return path


@pytest.fixture
def driver(library, monkeypatch):
    monkeypatch.setattr(nvml, "_LIBRARY", str(library))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_job_gets_a_gpu_that_was_found_and_a_busy_host_takes_no_job(cluster, library):
    site = Site(cluster)
    cluster.start_worker("w1", env={"LD_LIBRARY_PATH": str(library.parent), "CUDA_VISIBLE_DEVICES": "0,2"})
    site.configure("hosts: {w*: {busy_mem: 1000T, busy_load: 100000.5}}")
    cluster.await_host("w1", ["BUSY"])
    host = cluster.host("w1")
    assert host["detail"].startswith("busy (its available memory fell below ")
    assert {each["name"]: each["total"] for each in host["resources"]} == {"gpus": 2, "gpus:h100": 1, "gpus:rtx4090": 1}
    job = cluster.submit("echo $CUDA_VISIBLE_DEVICES > given", "--gpus", "h100:1")
    assert "w1 takes no jobs: it is BUSY" in cluster.xce("why", job).stdout

    site.configure("hosts: {w*: {busy_mem: 0}}")
    assert cluster.await_lines("given") == ["GPU-aa22"]
    cluster.xce("sim", "replay", "--verify")


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, list(ALL)),
        ("", []),
        ("-1", []),
        ("2, 0", ["GPU-aa22", "GPU-aa00"]),
        ("3", ["MIG-cc00", "MIG-cc22"]),
        ("GPU-aa2,MIG-cc22", ["GPU-aa22", "MIG-cc22"]),
        ("0,9,2", ["GPU-aa00"]),
        ("GPU-aa", []),
    ],
)
def test_a_worker_offers_the_gpus_that_it_may_see(driver, monkeypatch, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert nvml.find_gpus() == {device: ALL[device] for device in expected}


def test_a_broken_card_or_driver_is_logged_and_a_missing_driver_is_not(driver, monkeypatch, caplog):
    nvml.find_gpus()
    monkeypatch.setenv("FAKE_NVML_BROKEN", "1")
    assert nvml.find_gpus() == {}
    monkeypatch.setattr(nvml, "_LIBRARY", "libxce-absent.so.1")
    assert nvml.find_gpus() == {}
    assert caplog.messages == [
        "GPU 1 is left out: nvmlDeviceGetHandleByIndex_v2: GPU is lost",
        "the NVIDIA driver does not work, so this host offers no GPUs: nvmlInit_v2: Driver/library version mismatch",
    ]


def test_a_type_is_the_model_without_its_brand_or_its_memory():
    types = {
        "Tesla V100-PCIE-32GB": "v100",
        "Tesla T4": "t4",
        "NVIDIA A100 80GB PCIe": "a100",
        "NVIDIA L40S": "l40s",
        "NVIDIA GH200 480GB": "gh200",
        "NVIDIA GeForce RTX 3080 Ti Laptop GPU": "rtx3080ti",
        "NVIDIA RTX 6000 Ada Generation": "rtx6000ada",
        "NVIDIA H100 80GB HBM3 MIG 1g.10gb+me": "h100-1g.10gb-me",
    }
    assert {name: nvml.short_type(name) for name in types} == types


def busy_at(settings, loads):
    gauge = Gauge(settings)
    return [gauge.read(load) or gauge.reason is not None for load in loads]


def test_a_host_stays_busy_until_it_is_well_clear_of_the_threshold():
    swing = [False, True, True, False, False]
    assert busy_at(HostSettings(busy_load=7.5), (Load(n, GIB, GIB) for n in (7.5, 7.6, 6.1, 5.9, 7.4))) == swing
    for memory, least in (10 * GIB, GIB / 2), (1000 * GIB, GIB):
        assert busy_at(HostSettings(), (Load(9e9, memory, least * n) for n in (1, 0.99, 1.2, 1.3, 1.01))) == swing
