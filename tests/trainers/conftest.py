import itertools

import pytest

import marl_envs
from marl_trainers import MultiAgentGRPOConfig, MultiAgentGRPOTrainer
from support import small_model


def vowels(text):
    """A reward that differs between the episodes of an untrained model."""
    return sum(map(text.count, "aeiou")) / 10


class Chatter(marl_envs.Game):
    """Two roles talk for two to five turns, and each is paid for its own vowels."""

    roles = ("left", "right")

    def generate(self, rng):
        return marl_envs.Task(question=f"Add {rng.randrange(10**6)}", answer="")

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell(self.agents, state.task.question, sender="task")

    def apply(self, state, move):
        other = next(agent for agent in self.agents if agent != state.agent)
        state = state.pay(state.agent, vowels=vowels(move.public)).tell(other, move.public).pass_to(other)
        return state.end(True, "done") if state.turn >= 2 + len(move.public) % 4 else state

    def script(self, name, state, rng):
        return rng.choice(("Add 3.", "Go on."))


@pytest.fixture
def build(tmp_path, tokenizer, monkeypatch):
    """Makes small fp32 trainers with no warm start or evaluation, each in a folder of its own."""
    numbers = itertools.count()
    monkeypatch.setattr("marl_trainers.models.teacher.SAMPLE_EPISODES", 256)
    monkeypatch.setattr("marl_trainers.run.scoring._GENERATED_OPENINGS", 2)

    def build(algorithm="grpo", *, env=Chatter, model=None, kind="llama", trainer=None, **settings):
        defaults = {
            "output_dir": str(tmp_path / f"run{next(numbers)}"), "max_steps": 2, "learning_rate": 1e-2, "bf16": False,
            "num_generations": 4, "per_device_train_batch_size": 8, "max_completion_length": 5, "use_cpu": True,
            "warm_start_steps": 0, "eval_episodes": 0, "disable_tqdm": True, "lora_rank": 2,
        }  # fmt: skip
        args = MultiAgentGRPOConfig(**defaults | settings)
        own = {} if model else {"processing_class": tokenizer}
        return MultiAgentGRPOTrainer(
            model or small_model(tokenizer, kind), env, algorithm, args, **own, **trainer or {}
        )

    return build
