# ReMA on 8 GPUs, with its authors' settings and Dr. MAMR's data. NOT RUN AT FULL SIZE.
#   torchrun --nproc-per-node 8 -m marl_bench train math_hier-v0 --config rema.yaml --set fsdp=true --out runs/a
algo: rema
model: Qwen/Qwen2.5-7B-Instruct
data: hf:agentica-org/DeepScaleR-Preview-Dataset
eval_data:
  math500: hf:HuggingFaceH4/MATH-500
  gsm8k: hf:openai/gsm8k:main
  aime24: hf:HuggingFaceH4/aime_2024
  aime25: hf:math-ai/aime25
  amc23: hf:math-ai/amc23
  minerva: hf:math-ai/minervamath
  olympiad: hf:Hothan/OlympiadBench:OE_TO_maths_en_COMP
num_generations: 16
per_device_train_batch_size: 256 # 128 questions a step
env_arg: {max_turns: 60} # 30 rounds
max_completion_length: 512
learning_rate: 1.0e-6
epsilon: 0.2

# Ours
steps: 200
warm_start_steps: 50
eval_episodes: 2000
activation_checkpointing: true
