"""Starts an actor a role, watches them, and gathers their weights and logs."""

import json
import math
import os
import pkgutil
import shutil
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marl_agents.progress import Advance
from marl_envs import UsageError
from marl_envs.errors import unknown
from marl_trainers import cluster
from marl_trainers.algorithm import Algorithm
from marl_trainers.cotraining.mailbox import Mailbox
from marl_trainers.run_folder import RunFolder

if TYPE_CHECKING:
    from marl_trainers.roster import Roster

_PATIENCE = 120  # seconds for Ray to place the actors


class Actor:
    """Nothing heavy is imported until `run`, so that an actor that is not ready is one that Ray cannot place."""

    def run(self, kind: str, workplace: str, settings: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        if not (Path(workplace).is_dir() and Path(arguments["model"]).is_dir()):
            raise UsageError(f"every node of the cluster must see {workplace} and the run folder, at the same paths")
        os.chdir(workplace)
        import transformers

        from marl_trainers import MultiAgentGRPOConfig

        transformers.logging.disable_progress_bar()
        learner = pkgutil.resolve_name(f"marl_trainers.cotraining.learners:{kind}")
        return learner(args=MultiAgentGRPOConfig(**settings), **arguments).learn()


class Driver:
    """`shared` holds the arguments that every role's trainer takes as the user gave them."""

    def __init__(self, algorithm: Algorithm, roster: "Roster", shared: Mapping[str, Any]) -> None:
        assert algorithm.schedule is not None
        self._schedule, self._algorithm = algorithm.schedule, replace(algorithm, schedule=None)
        self._roster, self._shared, args = roster, shared, roster.args
        self._folder = RunFolder(Path(args.output_dir).resolve())
        solving = [role for role in roster.trained if role not in roster.env.game.supporting]
        self._explorer = self._schedule.explorer or (solving or roster.trained)[0]
        self._adapters = [role for role in roster.trained if role != self._explorer]
        for role in (self._explorer, *args.ray_resources):
            if role not in roster.trained:
                raise unknown("trained role", role, roster.trained)
        for mistaken, why in [
            (not self._adapters, "needs two or more trained roles"),
            (args.weights != "separate", "gives each role a model of its own, so it needs weights=separate"),
            (args.memory, "does not go with memory"),
            (args.rollout_server, "does not go with a rollout_server"),
            (args.world_size > 1, "starts its own processes; run it without torchrun or accelerate launch"),
        ]:
            if mistaken:
                raise UsageError(f"co-training {why}")
        cluster.check_reachable(args.ray_address)

    def run(self, advance: Advance) -> tuple[int, int]:
        """Train the roster's weights. Returns the explorer's steps and the generated tokens."""
        with cluster.connected(self._roster.args.ray_address) as ray:
            limits = self._schedule.queue_size, self._schedule.max_lag
            mailbox = ray.remote(num_cpus=0)(Mailbox).remote(self._adapters, *limits)
            actors: dict[str, Any] = {}
            try:
                needs = {role: self._resources(ray, role) for role in self._roster.trained}
                actors |= {role: ray.remote(**own)(Actor).remote() for role, own in needs.items()}
                ready = [actor.__ray_ready__.remote() for actor in actors.values()]
                if ray.wait(ready, num_returns=len(ready), timeout=_PATIENCE)[1]:
                    raise UsageError(f"Ray found no room in {_PATIENCE} s for {needs}; change ray_resources")
                running = {actors[r].run.remote(*self._job(r, mailbox, needs[r]["num_gpus"])): r for r in actors}
                outcomes = self._watch(ray, running, mailbox, advance)
            finally:
                for actor in (*actors.values(), mailbox):
                    ray.kill(actor)
        for role, outcome in outcomes.items():
            self._roster.weights.of(role).model.load_state_dict(outcome["weights"])
        self._gather_logs()
        return outcomes[self._explorer]["steps"], outcomes[self._explorer]["tokens"]

    def _resources(self, ray: Any, role: str) -> dict[str, Any]:
        """By default the roles would all fit the smallest node's processors, and share GPUs only if they must."""
        args, roles = self._roster.args, len(self._roster.trained)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = min((node["CPU"] for node in nodes if node.get("CPU")), default=0) / roles
        gpus = 0 if args.use_cpu and args.ray_address is None else ray.cluster_resources().get("GPU", 0)
        custom = dict(args.ray_resources.get(role, {}))
        needs = {
            "CPU": custom.pop("num_cpus", math.floor(cpus) or math.floor(100 * cpus) / 100),
            "GPU": custom.pop("num_gpus", gpus and math.floor(100 / math.ceil(roles / gpus)) / 100),
        }
        if not any(all(node.get(name, 0) >= amount for name, amount in (needs | custom).items()) for node in nodes):
            raise UsageError(f"no node of the cluster has {needs | custom} for {role}; change ray_resources")
        return {"num_cpus": needs["CPU"], "num_gpus": needs["GPU"], "resources": custom}

    def _job(self, role: str, mailbox: Any, gpus: float) -> tuple[Any, ...]:
        roster, args = self._roster, self._roster.args
        settings: dict[str, Any] = {option.name: getattr(args, option.name) for option in fields(args) if option.init}
        settings |= {
            "output_dir": str(self._own_folder(role).path), "run_name": f"{args.run_name or 'marl'}-{role}",
            "use_cpu": not gpus, "warm_start_steps": 0, "score_base": False, "disable_tqdm": True,
            "algorithm_kwargs": {}, "ray_address": None, "ray_resources": {},
        }  # fmt: skip
        arguments = {**self._shared, "mailbox": mailbox, "model": str(self._folder.start), "algorithm": self._algorithm}
        if role == self._explorer:
            policies = roster.specs | dict.fromkeys(self._adapters, "frozen")
            return "Explorer", os.getcwd(), settings, arguments | {"policies": policies, "adapters": self._adapters}
        settings |= {
            "importance_cap": self._schedule.truncation, "num_iterations": 1, "max_generated_tokens": None,
            "eval_episodes": 0, "eval_strategy": "no",
        }  # fmt: skip
        arguments["algorithm"] = replace(self._algorithm, signals={})  # the explorer has measured them
        policies = {other: "train" if other == role else "expert" for other in roster.specs}
        return "Adapter", os.getcwd(), settings, arguments | {"policies": policies}

    def _watch(self, ray: Any, running: dict[Any, str], mailbox: Any, advance: Advance) -> dict[str, Any]:
        outcomes, shown = {}, 0
        try:
            while running:
                for finished in ray.wait(list(running), timeout=0.5)[0]:
                    who = f"the actor of {running[finished]}"
                    outcomes[running.pop(finished)] = ray.get(finished)
                who = "the mailbox actor"
                done, note = ray.get(mailbox.progress.remote())
                if done > shown:
                    advance(done - shown, note)
                    shown = done
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if not isinstance(cause, ray.exceptions.RayError):
                raise (cause if isinstance(cause, UsageError) else error) from None
            lost = who if cause is error else "an actor"
            raise UsageError(
                f"{lost} died ({type(cause).__name__}); go on from the checkpoints: --out {self._folder.path} --resume"
            ) from None
        return outcomes

    def _own_folder(self, role: str) -> RunFolder:
        return RunFolder(self._folder.path / "roles" / role)

    def _gather_logs(self) -> None:
        """The explorer's steps become the run's. An adapter's follow, under a phase of their own."""
        for role in (self._explorer, *self._adapters):
            own = self._own_folder(role)
            for line in own.metrics.read_bytes().splitlines() if own.metrics.exists() else ():
                if (row := json.loads(line))["step"]:
                    self._folder.log(row if role == self._explorer else row | {"phase": "adapter", "role": role})
        if (episodes := self._own_folder(self._explorer).episodes).exists():
            with episodes.open("rb") as source, self._folder.episodes.open("ab") as target:
                shutil.copyfileobj(source, target)
