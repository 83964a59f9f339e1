# JoyAgents-R1's five-agent team on 8 GPUs. NOT RUN AT FULL SIZE.
#   torchrun --nproc-per-node 8 -m marl_bench train assistant_team-v0 --config joyagents.yaml --out runs/joyagents
# The tasks are generated; --data takes a mix of public sets.
algo: joyagents
model: Qwen/Qwen2.5-3B-Instruct
num_generations: 5
top_groups: 5
memory: true

# Ours. The paper gives each agent a whole model (weights: separate), and five do not fit one 80 GB device.
weights: lora
level: 2
per_device_train_batch_size: 10
warm_start_steps: 200
steps: 200
activation_checkpointing: true
