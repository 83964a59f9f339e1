"""Commands that work side by side keep to the cores that they are allowed."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from marl_bench.cli import probing
from marl_bench.cores import cores
from marl_bench.grading import session
from marl_bench.grading.supervisor import Limits
from marl_bench.probes import profile


@pytest.fixture
def allow(monkeypatch):
    """A machine of 64 cores with two threads each, of which a scheduler allows some."""
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 128 if logical else 64)
    return lambda count: monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(count)), raising=False)


@pytest.mark.parametrize(("allowed", "expected"), [(2, 2), (128, 64)])
def test_only_physical_cores_that_the_process_may_use_count(allow, allowed, expected):
    allow(allowed)
    assert cores() == expected


@pytest.mark.parametrize(("allowed", "expected"), [(1, 1), (3, 3), (128, 8)])
def test_grading_and_probing_take_no_more_cores_than_allowed(allow, monkeypatch, allowed, expected):
    counts = []
    allow(allowed)
    monkeypatch.setattr(session, "ThreadPoolExecutor", lambda count: counts.append(count) or ThreadPoolExecutor(1))
    monkeypatch.setattr(profile, "probe", lambda *_, jobs, **__: counts.append(jobs) or {})
    session.grade_all("any", [], 0, Limits(1, 1), None)
    probing.probe(["grpo"], as_json=True)
    assert counts == [expected, expected]
