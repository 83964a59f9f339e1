import importlib

import pytest

import marl_envs

NAMES = {
    "marl_envs": "DataError Game GameEnv Move Result State Task UsageError as_gym check_env from_openai list_envs make "
    "register verifiers",
    "marl_agents": "AsyncPolicy Episode Evaluation Group Policy Reply Request Sampling Turn arollout chat_dataset "
    "evaluate load_policies read_episodes rollout task_dataset trl_arguments write_episodes",
    "marl_trainers": "Algorithm Group Models MultiAgentGRPOConfig MultiAgentGRPOTrainer Signal Turn standardise",
    "marl_bench": "Audit audit_credit audit_lazy",
}


@pytest.mark.parametrize("package", NAMES)
def test_the_public_names_stay(package):
    module = importlib.import_module(package)
    assert sorted(module.__all__) == NAMES[package].split()
    assert all(hasattr(module, name) for name in module.__all__)


def test_the_environment_ids_stay():
    names = ("assistant_team", "deep_research", "doctor_patient", "ecommerce", "math_hier", "toolbench")
    assert marl_envs.list_envs() == [f"{name}-v0" for name in names]
