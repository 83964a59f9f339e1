"""Starts an actor a role, watches them, and gathers their weights and logs."""

import math
import os
import shutil
from dataclasses import fields, replace
from typing import Any

from marl_envs import UsageError
from marl_envs.errors import unknown
from marl_trainers.cotraining.actor import Actor, Job
from marl_trainers.cotraining.mailbox import Mailbox
from marl_trainers.distributed import cluster
from marl_trainers.folder import RunFolder
from marl_trainers.run.setup import Run
from marl_trainers.settings.request import FROZEN, TRAIN
from marl_trainers.step.loop import rl_progress

_PATIENCE = 120  # seconds for Ray to place the actors


class Driver:
    """Co-trains the roles of a `run`. Each actor gets a copy of the `callbacks`."""

    def __init__(self, run: Run, callbacks: Any) -> None:
        roster, plan, schedule = run.roster, run.plan, run.request.algorithm.schedule
        assert schedule is not None
        self._run, self._callbacks, self._schedule = run, callbacks, schedule
        self._roster, self._place, self._folder = roster, plan.place, RunFolder(run.folder.path.resolve())
        solving = [role for role in roster.trained if role not in roster.env.game.supporting]
        self._explorer = schedule.explorer or (solving or roster.trained)[0]
        self._adapters = [role for role in roster.trained if role != self._explorer]
        for role in (self._explorer, *plan.place.ray_resources):
            if role not in roster.trained:
                raise unknown("trained role", role, roster.trained)
        for mistaken, why in [
            (not self._adapters, "needs two or more trained roles"),
            (plan.start.weights != "separate", "gives each role a model of its own, so it needs weights=separate"),
            (plan.start.memory, "does not go with memory"),
            (run.args.engine, f"does not go with {run.args.engine}"),
            (plan.rollouts.processes > 1, "starts its own processes; run it without torchrun or accelerate launch"),
        ]:
            if mistaken:
                raise UsageError(f"co-training {why}")
        cluster.check_reachable(plan.place.ray_address)

    def run(self) -> tuple[int, int]:
        """Train the roster's weights. Returns the explorer's steps and the generated tokens."""
        self._roster.weights.model.cpu()  # the actors may want this device
        with cluster.connected(self._place.ray_address) as ray:
            limits = self._schedule.queue_size, self._schedule.max_lag
            mailbox = ray.remote(num_cpus=0)(Mailbox).remote(self._adapters, *limits)
            actors: dict[str, Any] = {}
            try:
                needs = {role: self._resources(ray, role) for role in self._roster.trained}
                actors |= {role: ray.remote(**needs[role])(Actor).remote() for role in needs}
                ready = [actor.__ray_ready__.remote() for actor in actors.values()]
                if ray.wait(ready, num_returns=len(ready), timeout=_PATIENCE)[1]:
                    raise UsageError(f"Ray found no room in {_PATIENCE} s for {needs}; change ray_resources")
                running = {actors[r].run.remote(self._job(r, mailbox, needs[r]["num_gpus"])): r for r in actors}
                outcomes = self._watch(ray, running, mailbox)
            finally:
                for actor in (*actors.values(), mailbox):
                    ray.kill(actor)
        for role, outcome in outcomes.items():
            self._roster.weights.of(role).model.load_state_dict(outcome["weights"])
        self._roster.weights.model.to(self._run.args.device)
        self._gather_logs()
        return outcomes[self._explorer]["steps"], outcomes[self._explorer]["tokens"]

    def _resources(self, ray: Any, role: str) -> dict[str, Any]:
        """By default the roles would all fit the smallest node's processors, and share GPUs only if they must."""
        place, roles = self._place, len(self._roster.trained)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = min((node["CPU"] for node in nodes if node.get("CPU")), default=0) / roles
        gpus = 0 if place.use_cpu and place.ray_address is None else ray.cluster_resources().get("GPU", 0)
        custom = dict(place.ray_resources.get(role, {}))
        needs = {
            "CPU": custom.pop("num_cpus", math.floor(cpus) or math.floor(100 * cpus) / 100),
            "GPU": custom.pop("num_gpus", gpus and math.floor(100 / math.ceil(roles / gpus)) / 100),
        }
        if not any(all(node.get(name, 0) >= amount for name, amount in (needs | custom).items()) for node in nodes):
            raise UsageError(f"no node of the cluster has {needs | custom} for {role}; change ray_resources")
        return {"num_cpus": needs["CPU"], "num_gpus": needs["GPU"], "resources": custom}

    def _job(self, role: str, mailbox: Any, gpus: float) -> Job:
        args, whole = self._run.args, self._run.request
        settings: dict[str, Any] = {option.name: getattr(args, option.name) for option in fields(args) if option.init}
        settings |= {
            "output_dir": str(self._folder.of_role(role).path), "run_name": f"{args.run_name or 'marl'}-{role}",
            "use_cpu": not gpus, "warm_start_steps": 0, "score_base": False, "disable_tqdm": True,
            "algorithm_kwargs": {}, "ray_address": None, "ray_resources": {},
        }  # fmt: skip
        algorithm = replace(whole.algorithm, schedule=None)
        policies = whole.specs | dict.fromkeys(self._adapters, FROZEN)
        if role != self._explorer:
            settings |= {
                "importance_cap": self._schedule.truncation, "num_iterations": 1, "max_generated_tokens": None,
                "eval_episodes": 0, "eval_strategy": "no",
            }  # fmt: skip
            algorithm = replace(algorithm, signals={})  # the explorer has measured them
            policies = {other: TRAIN if other == role else "expert" for other in whole.specs}
        request = replace(
            whole,
            model=str(self._folder.start),
            algorithm_spec=algorithm,
            asked=settings,
            policies=policies,
            tokenizer=None,
        )
        return Job(request, self._callbacks, mailbox, self._adapters if role == self._explorer else (), os.getcwd())

    def _watch(self, ray: Any, running: dict[Any, str], mailbox: Any) -> dict[str, Any]:
        outcomes, shown = {}, 0
        try:
            with rl_progress(self._run.plan, 0, 0) as advance:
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

    def _gather_logs(self) -> None:
        """The explorer's steps become the run's. An adapter's follow, under a phase of their own."""
        for role in (self._explorer, *self._adapters):
            for row in self._folder.of_role(role).read_metrics():
                if row["step"]:
                    self._folder.log(row if role == self._explorer else row | {"phase": "adapter", "role": role})
        episodes = self._folder.of_role(self._explorer).episodes
        if episodes.exists():
            with episodes.open("rb") as source, self._folder.episodes.open("ab") as target:
                shutil.copyfileobj(source, target)
