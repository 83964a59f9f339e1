"""Rollouts alone: our decoder against each way that `transformers` has, with all weights in the computing precision.

python benchmarks/speed/generation.py [--workload math] [--layers 6]
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from command import Run, parser, rounded, save
from engines import PaddedGenerate, transformers_engine, tree_engine
from meter import Meter, free_memory
from transformers import ContinuousBatchingConfig, GenerationConfig
from workloads import Engine, Script

from marl_agents import Sampling
from marl_agents.local.models import cast_weights
from marl_agents.local.policy import LocalPolicy


def _config(script: Script, **options: Any) -> Any:
    ids = {"eos_token_id": script.codec.end_id, "pad_token_id": script.codec.end_id}
    return GenerationConfig(do_sample=True, top_k=0, max_new_tokens=script.longest_reply, **ids, **options)


def _generate(model: Any, script: Script, keep: bool = False, **options: Any) -> Engine:
    return transformers_engine(model, PaddedGenerate(model, _config(script, **options), keep=keep))


def _continuous(model: Any, script: Script) -> Engine:
    """One manager serves all turns, so that it can share their prefixes."""
    config = ContinuousBatchingConfig(**script.workload.batching)

    def generate(prompts: list[list[int]]) -> list[list[int]]:
        outputs = model.generate_batch(prompts, _config(script), config, persistent_manager=True)
        return [output.generated_tokens for output in outputs.values()]

    return transformers_engine(model, generate)


def _ours(model: Any, script: Script) -> Engine:
    sampling = Sampling(temperature=1.0, max_completion_length=script.longest_reply)
    return tree_engine(LocalPolicy(model, script.codec.tokenizer, sampling))


ENGINES: dict[str, Callable[[Any, Script], Engine]] = {
    "generate": _generate,
    "kept_cache": partial(_generate, keep=True),
    "static_cache": partial(_generate, cache_implementation="static"),
    "continuous_batching": _continuous,
    "ours": _ours,
}


def compare(run: Run, script: Script, engines: list[str]) -> dict[str, Any]:
    results = {}
    for name in engines:
        free_memory()
        cast_weights(model := run.model(), run.dtype)
        meter = Meter(model, script)
        script.play(meter.policy(ENGINES[name](model, script)))
        counts = {"generated": meter.generated(), "computed": meter.computed["rollout"]}
        results[name] = {"seconds": meter.seconds["rollout"], **counts}
        print(name, rounded(results[name]), flush=True)
    return {"engines": results}


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--engine", action="append", choices=ENGINES, help="by default, all")
    given = options.parse_args(arguments)
    run = Run(given)
    save(Path(given.out), "generation", run.each(lambda script: compare(run, script, given.engine or list(ENGINES))))


if __name__ == "__main__":
    main()
