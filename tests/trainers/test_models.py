"""The kinds of models and devices that people train on."""

import copy
from pathlib import Path

import pytest
import torch
from transformers import TrainingArguments

from marl_agents.local import attention, checks
from marl_envs import UsageError, make
from support import small_model


def test_a_mixture_of_experts_trains(build, tokenizer):
    model = small_model(tokenizer, "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
    trainer = build(model=model, max_steps=1, per_device_train_batch_size=4, trainer={"processing_class": tokenizer})
    trainer.train()
    assert trainer.state.log_history[0]["grad_norm"] > 0


def test_a_process_that_sees_two_gpus_uses_one(build, monkeypatch):
    monkeypatch.setattr(TrainingArguments, "n_gpu", 2)
    assert build(max_steps=1).train().global_step == 1


def test_float16_passes_over_a_step_with_no_gradient_and_keeps_its_scale(build):
    trainer = build(env=make("math_hier-v0", level=0, max_turns=1), fp16=True)
    trainer.accelerator.scaler, trainer.accelerator.native_amp = torch.amp.GradScaler("cpu"), True  # as on a GPU
    assert trainer.train().global_step == 2 and trainer.accelerator.scaler.get_scale() == 2**16


def test_a_run_goes_on_without_a_fast_path_that_fails_its_check(build, monkeypatch, caplog):
    weigh = attention._weigh
    monkeypatch.setattr(attention, "_weigh", lambda rows, mask, *rest: weigh(rows, torch.zeros_like(mask), *rest))
    monkeypatch.setattr(checks, "needs_check", lambda device: True)
    trainer = build(weights="lora", max_steps=1, per_device_train_batch_size=4)
    trainer.train()
    step = trainer.state.log_history[0]
    assert caplog.text.count("prefix_trees is turned off") == 1 and step["log_ratio"] < 1e-5 < step["grad_norm"]


def test_quantised_weights_need_adapters(build, tokenizer):
    model = small_model(tokenizer)
    model.is_quantized = True
    with pytest.raises(UsageError, match="set weights=lora"):
        build(model=model, trainer={"processing_class": tokenizer})


def test_adapters_train_on_a_base_of_four_bits(build, tokenizer, tmp_path):
    pytest.importorskip("bitsandbytes")
    for part in (small_model(tokenizer, hidden_size=64), tokenizer):
        part.save_pretrained(tmp_path / "model")
    options = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
    trainer = build(model=str(tmp_path / "model"), weights="lora", model_init_kwargs=options, max_steps=1)
    trainer.train()
    step = trainer.state.log_history[0]
    assert torch.uint8 in {parameter.dtype for parameter in trainer.model.parameters()}
    assert step["log_ratio"] < 1e-5 < step["grad_norm"]


def test_a_model_that_thinks_gets_room_to(build, tokenizer):
    thinking = copy.deepcopy(tokenizer)
    thinking.chat_template += "{% if enable_thinking is not false %}<think>{% endif %}"

    def limit(**settings):
        options = {"model": small_model(tokenizer), "trainer": {"processing_class": thinking}}
        return build(max_completion_length=None, **options, **settings).args.max_completion_length

    assert limit() == 4096 and limit(chat_template_kwargs={"enable_thinking": False}) == limit(warm_start_steps=1) < 20


def test_moves_that_are_cut_off_are_reported_and_can_be_left_out(build, caplog, capsys):
    trainer = build(mask_truncated_completions=True, max_steps=1)
    trainer.train()
    assert "100% of left's moves were cut off" in caplog.text and trainer.state.log_history[0]["grad_norm"] == 0
    trainer = build(log_completions=True, num_completions_to_print=1, max_steps=1)
    trainer.train()
    assert "Add" in capsys.readouterr().out and list(Path(trainer.args.output_dir).glob("completions/*.parquet"))
