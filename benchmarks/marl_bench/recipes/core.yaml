seeds: 10
first_seed: 100
always: [grpo]
model: nano
level: 0
env_arg: {variant: core}
warm_start_steps: 250
warm_start_batch_size: 32
per_device_train_batch_size: 64
learning_rate: 2e-4
eval_episodes: 400
eval_samples: 0
save_strategy: "no"

environments:
  math: {env: math_hier-v0, max_generated_tokens: 30000}
  doctor: {env: doctor_patient-v0, max_generated_tokens: 16000}
  research: {env: deep_research-v0, max_generated_tokens: 20000}
  team: {env: assistant_team-v0, max_generated_tokens: 12000}

methods:
  grpo:
