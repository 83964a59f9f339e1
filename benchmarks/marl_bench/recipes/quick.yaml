# A first comparison, in under 15 minutes on two cores. Each added algorithm takes about a minute and a half more.
seeds: 3
model: nano
level: 0
max_generated_tokens: 30000
per_device_train_batch_size: 128
eval_episodes: 300
eval_samples: 4

environments:
  doctor: {env: doctor_patient-v0}

methods:
  grpo:
  rema:
  gigpo:
