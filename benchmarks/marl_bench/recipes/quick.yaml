# A first comparison, sized for 15 minutes on two cores. The budget ends while the methods are still learning.
seeds: 3
model: nano
level: 0
max_generated_tokens: 20000
per_device_train_batch_size: 128
eval_episodes: 300
eval_samples: 4
eval_steps: 4

environments:
  doctor: {env: doctor_patient-v0}

methods:
  grpo:
  rema:
  gigpo:
