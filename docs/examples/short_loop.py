"""Multi-agent GRPO from top to bottom: python docs/examples/short_loop.py

One tiny language model plays both roles of relay.py. It copies an imperfect teacher, then learns from reward.
"""

import re
from pathlib import Path
from random import Random

import torch
from torch.nn.utils.rnn import pad_sequence

import marl_envs
from marl_agents import Group, Policy, Reply, evaluate, load_policies, rollout
from marl_trainers import standardise

WARM_STEPS, RL_STEPS, TASKS, GROUP_SIZE, EPOCHS, EPSILON = 400, 15, 16, 8, 2, 0.2
rng = Random(0)
torch.manual_seed(0)
env = marl_envs.make(f"{Path(__file__).with_name('relay.py')}:Relay", level=0)


def play(policies, tasks, copies, seed):
    """A group of episodes for each of some random training tasks."""
    starts = [env.fork() for _ in range(tasks)]
    for start in starts:
        start.reset(seed=rng.getrandbits(32))
    episodes = rollout([start for start in starts for _ in range(copies)], policies, seed=seed)
    return [Group(tuple(episodes[first : first + copies])) for first in range(0, len(episodes), copies)]


# 1. The teacher's play gives the lessons, and a vocabulary of whole words. Token 0 ends a message.
def words(messages):
    return [word for message in messages for word in [*re.findall(r"</?\w+>|\w+", message["content"]), "<end>"]]


shown = [group.episodes[0] for group in play(load_policies(env, "noisy"), 4000, 1, "teacher")]
lessons = [(words(e.view(turn)[1:]), words([{"content": turn.text}])) for e in shown for turn in e.turns]
vocabulary = ["<end>", *sorted({word for prompt, reply in lessons for word in prompt + reply} - {"<end>"})]
index = {word: at for at, word in enumerate(vocabulary)}


def encode(text):
    return tuple(index[word] for word in text if word in index)


# 2. The model, and the log-probabilities that it gives to replies.
embed, head = torch.nn.Embedding(len(vocabulary), 32), torch.nn.Linear(96, len(vocabulary))
gru = torch.nn.GRU(32, 96, batch_first=True)
parameters = [*embed.parameters(), *gru.parameters(), *head.parameters()]


def read(rows):
    """(rows, longest, width): the model's state after each token."""
    return gru(embed(pad_sequence([torch.tensor(row) for row in rows], batch_first=True)))[0]


def logprobs(pairs):
    """(tokens,): of every reply's tokens. Prompts hold the partner's words too, and carry no loss."""
    states = read([prompt + reply for prompt, reply in pairs])
    rows, places, tokens = zip(
        *((row, len(p) - 1 + at, token) for row, (p, reply) in enumerate(pairs) for at, token in enumerate(reply)),
        strict=True,
    )
    return head(states[rows, places]).log_softmax(-1)[range(len(tokens)), tokens]


# 3. The policy samples a batch of replies, and keeps their token ids for the loss.
class Model(Policy):
    @torch.no_grad()
    def act(self, requests):
        prompts = [encode(words(request.observation["messages"][1:])) for request in requests]
        state = read(prompts)[range(len(prompts)), [len(prompt) - 1 for prompt in prompts]]
        drawn = []
        for _ in range(5):
            drawn.append(torch.multinomial(head(state).softmax(-1), 1))
            state = gru(embed(drawn[-1]), state[None])[1][0]
        replies = [row[: row.index(0) + 1] if 0 in row else row for row in torch.cat(drawn, 1).tolist()]
        return [
            Reply(" ".join(vocabulary[token] for token in reply if token), prompt_ids=prompt, token_ids=tuple(reply))
            for prompt, reply in zip(prompts, replies, strict=True)
        ]


team = dict.fromkeys(env.roles, Model())


def held_out_success():
    return evaluate(env.sibling(split="test"), team, 500).summary()["success"]


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
    optimiser.step()


# 4. The warm start. A model that never succeeds has only tied groups, and RL would learn nothing from them.
optimiser = torch.optim.Adam(parameters, 1e-2)
for _ in range(WARM_STEPS):
    descend(optimiser, -logprobs([(encode(prompt), encode(reply)) for prompt, reply in rng.sample(lessons, 64)]).mean())
before = held_out_success()

# 5. GRPO. Each turn gets its own agent's return, standardised within the episodes of its task.
optimiser = torch.optim.Adam(parameters, 3e-3)
for step in range(RL_STEPS):
    groups = play(team, TASKS, GROUP_SIZE, step)
    pairs, advantages = [], []
    for group in groups:
        credit = group.spread({agent: standardise(group.returns(agent)) for agent in group.agents})
        for turn, advantage in zip(group.turns, credit, strict=True):
            pairs.append((turn.prompt_ids, turn.token_ids))
            advantages += [advantage] * len(turn.token_ids)
    advantages, old = torch.tensor(advantages), None
    for _ in range(EPOCHS):
        new = logprobs(pairs)
        old = new.detach() if old is None else old
        ratio = (new - old).exp()
        descend(optimiser, -torch.min(ratio * advantages, ratio.clamp(1 - EPSILON, 1 + EPSILON) * advantages).mean())
    wins = [episode.result.success for group in groups for episode in group.episodes]
    print(f"step {step + 1}: success {sum(wins) / len(wins):.2f}")

after = held_out_success()
print(f"Held-out sampled success: {before:.0%} after the warm start, {after:.0%} after RL")
