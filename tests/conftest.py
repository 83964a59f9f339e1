import gc
import itertools
import os

import pytest
from hypothesis import settings

import marl_envs

gc.set_threshold(50_000)  # by default it runs after every 700 new objects
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # some tests build TRL's own trainer
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would scan the objects of torch and transformers again


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def no_compiler(monkeypatch):
    """Decoding and attention then take torch's operations."""
    monkeypatch.setenv("CC", "no-such-compiler")


@pytest.fixture(params=["kernels", "torch"])
def kernels_or_torch(request):
    if request.param == "torch":
        request.getfixturevalue("no_compiler")


@pytest.fixture
def env():
    env = marl_envs.make("math_hier-v0", level=0)
    env.reset(seed=0)
    return env


@pytest.fixture(scope="session")
def tokenizer():
    from marl_trainers.models.nano import make_nano
    from marl_trainers.models.teacher import demonstrations

    env = marl_envs.make("math_hier-v0", level=0)
    return make_nano(list(itertools.islice(demonstrations(env, "noisy", env.roles, 0), 256)), 0, None)[1]
