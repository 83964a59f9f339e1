"""GSPO (arXiv 2507.18071), with a turn as its sequence: marl train math_hier-v0 --algo gspo.py:gspo"""

from marl_trainers import Algorithm, standardise

gspo = Algorithm(
    credit=lambda group: group.spread({agent: standardise(group.returns(agent)) for agent in group.agents}),
    weighting=lambda group: [1.0] * len(group.turns),  # every sequence counts the same, however long
    ratio="turn",
    # A mean over tokens moves little, so the clip is narrow. It bites only once a rollout is used again.
    defaults={"epsilon": 3e-4, "epsilon_high": 4e-4, "num_iterations": 2},
)
