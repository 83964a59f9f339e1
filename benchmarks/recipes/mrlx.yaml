# MrlX's doctor and patient, on a GPU each. NOT RUN AT FULL SIZE.
#   marl train doctor_patient-v0 --config mrlx.yaml --out runs/mrlx
algo: mrlx
num_generations: 8
learning_rate: 1.0e-6
epsilon: 0.2
epsilon_high: 0.28

# Ours
model: Qwen/Qwen2.5-1.5B-Instruct
level: 2
steps: 200
activation_checkpointing: true
