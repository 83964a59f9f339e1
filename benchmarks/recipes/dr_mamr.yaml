# Dr. MAMR on 8 GPUs. NOT RUN AT FULL SIZE, and the hub ids have not been downloaded.
#   torchrun --nproc-per-node 8 -m marl_bench train math_hier-v0 --config dr_mamr.yaml --set fsdp=true --out runs/a
# The paper also uses --model Qwen/Qwen2.5-3B-Instruct and Qwen/Qwen2.5-14B-Instruct.
# By the estimates of docs/scaling.md, 14B fits 80 GB only with --set weights=lora in place of fsdp.
algo: dr_mamr
model: Qwen/Qwen2.5-7B-Instruct
data: hf:agentica-org/DeepScaleR-Preview-Dataset
eval_data: # the paper scores seven benchmarks; this list of them is not checked against it
  math500: hf:HuggingFaceH4/MATH-500
  gsm8k: hf:openai/gsm8k:main
  aime24: hf:HuggingFaceH4/aime_2024
  aime25: hf:math-ai/aime25
  amc23: hf:math-ai/amc23
  minerva: hf:math-ai/minervamath
  olympiad: hf:Hothan/OlympiadBench:OE_TO_maths_en_COMP
num_generations: 8
per_device_train_batch_size: 128 # 128 questions a step
influence_weight: 0.1
restart_weight: 0.1
similarity_threshold: 0.9
embedder: Qwen/Qwen2.5-0.5B

# As in ReMA
env_arg: {max_turns: 60}
max_completion_length: 512
learning_rate: 1.0e-6
epsilon: 0.2

# Ours
steps: 200
warm_start_steps: 50 # a model does not restart until it has seen restarts
eval_episodes: 2000
activation_checkpointing: true
