# A first comparison. The budget ends while validation success is still rising, since at the ceiling all methods tie.
seeds: 5
jobs: 5
model: nano
level: 0
max_generated_tokens: 12000
per_device_train_batch_size: 128
eval_episodes: 300
eval_samples: 4

environments:
  doctor: {env: doctor_patient-v0}

methods:
  grpo:
  rema:
  gigpo:
