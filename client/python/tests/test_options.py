import os
from datetime import timedelta
from fractions import Fraction

import pytest

import gpubroker


def test_amounts_are_taken_as_people_write_them():
    for spellings, shares in [
        ([{}, {"gpus": None}, {"gpus": 1.0}, {"ranks_per_gpu": 2}], [1]),
        ([{"gpus": 2}, {"gpus": " 2 "}, {"gpus": "4/2"}], [1, 1]),
        ([{"gpus": 0}], []),
        ([{"gpus": "all"}], [1, 1, 1, 1]),
        ([{"gpus": 1, "gpu_memory": "10G"}], [1]),
        ([{"gpus": 2, "gpu_memory": "40G", "among": "A100"}], [1, 1]),
        ([{"gpus": 0.5}, {"gpus": ".5"}], [0.5]),
        ([{"gpus": 1 / 3}, {"gpus": Fraction(1, 3)}, {"gpus": "1 / 3"}], [1 / 3]),
        ([{"gpu_memory": size} for size in ["10G", "10 GiB", "10gb", "10240M", 10 << 30]], [0.25]),
    ]:
        for options in spellings:
            with gpubroker.lease(**options) as lease:
                assert [gpu.share for gpu in lease.grant.seat.gpus] == pytest.approx(shares, 1e-3), options


def test_whole_gpus_must_each_have_the_memory():
    with pytest.raises(gpubroker.Unsatisfiable, match="largest allowed GPU has 40"):
        gpubroker.acquire(gpus=2, gpu_memory="41G")


def test_gpus_can_be_named_by_uuid():
    with gpubroker.lease(gpus=2, uuids=True) as lease:
        uuids = ",".join(gpu.uuid for gpu in lease.grant.seat.gpus)
        assert lease.env["CUDA_VISIBLE_DEVICES"] == lease.env["GPUBROKER_LEASE_UUIDS"] == uuids


def test_times_are_taken_as_people_write_them():
    with gpubroker.lease(ttl=60) as lease:
        for time in [90, 90.0, "90", " 90s ", "1m30s", "1min 30sec", "1.5 minutes", timedelta(seconds=90)]:
            assert lease.renew(time) == timedelta(seconds=90), time


def test_placement_options_reach_the_broker():
    for among in [2, "2-3", [2, 3], range(2, 4)]:
        with gpubroker.lease(
            among=among, visibility="own-first", nic="fabric", cores=2, bind="cores", threads=True
        ) as lease:
            assert lease.gpus == [2]
            assert "FI_CXI_DEVICE_NAME" in lease.env
            assert lease.env["OMP_NUM_THREADS"] == "2"


@pytest.mark.parametrize(
    "options",
    [{"gpus": value} for value in [-1, 1.5, "0,1", "1/0", True, float("nan"), [0]]]
    + [{"gpu_memory": value} for value in [10, "10", "0G", "1,5G"]]
    + [{"timeout": value} for value in [-1, "soon", float("inf")]]
    + [{"among": []}, {"among": ""}, {"bind": "all"}, {"cores": 0}, {"pid": -1}]
    + [{"gpus": 0.5, "gpu_memory": "1G"}, {"pid": 1, "ttl": 5}],
    ids=str,
)
def test_a_bad_option_is_named_before_any_broker_starts(node, options):
    with pytest.raises(gpubroker.InvalidRequest, match=next(iter(options))):
        gpubroker.acquire(**options)
    assert not list(node.folder.iterdir())


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="no option 'gpu'"):
        gpubroker.acquire(gpu=2)


def test_refusals_have_their_own_types():
    with gpubroker.lease(gpus=4):
        for options, error, words in [
            ({"gpus": 5}, gpubroker.Unsatisfiable, "only 4"),
            ({"timeout": 0}, gpubroker.TimedOut, "0 free"),
            ({"among": "9"}, gpubroker.InvalidRequest, "9"),
            ({"pid": 2**31 - 1}, gpubroker.NotFound, "no process"),
            ({"name": "x" * 257}, gpubroker.LimitReached, "256"),
        ]:
            with pytest.raises(error, match=words):
                gpubroker.acquire(**options)


def test_inherited_visibility_narrows_the_choice_whatever_else_is_inherited(monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("CUDA_HOME", os.fsdecode(b"/opt/\xff"))
    with gpubroker.lease() as lease:
        assert (lease.gpus, lease.env["CUDA_HOME"]) == ([3], os.environ["CUDA_HOME"])
