"""DAPO (arXiv 2503.14476), which replaces tied groups: marl train math_hier-v0 --algo dapo.py:dapo"""

from marl_trainers import Algorithm, Group, standardise


def credit(group):
    return group.spread({agent: standardise(group.returns(agent)) for agent in group.agents})


def untied(tasks, play, size, refills=3):
    episodes = play([task for task in tasks for _ in range(size)])
    groups = [Group(tuple(e for e in episodes[at : at + size] if e.result)) for at in range(0, len(episodes), size)]
    kept = [group for group in groups if credit(group).any()]
    missing = len(tasks) - len(kept)
    return kept + untied(play.fresh(missing), play, size, refills - 1) if missing and refills else kept


dapo = Algorithm(credit=credit, sampler=untied, defaults={"epsilon_high": 0.28})
