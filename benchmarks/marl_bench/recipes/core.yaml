# The standard benchmark. docs/core.md describes its tasks, and how these settings were chosen.
seeds: 10
first_seed: 100
jobs: 5
always: [grpo]
model: nano
level: 0
env_arg: {variant: core}
warm_start_steps: 200
warm_start_batch_size: 32
per_device_train_batch_size: 256
eval_episodes: 400
eval_steps: 0.2
eval_samples: 0
save_strategy: "no"

environments:
  math: {env: math_hier-v0, max_generated_tokens: 28000, learning_rate: 1e-4}
  doctor: {env: doctor_patient-v0, max_generated_tokens: 29000, learning_rate: 2e-4, warm_start_steps: 320}
  research: {env: deep_research-v0, max_generated_tokens: 56000, learning_rate: 1.5e-4}
  team: {env: assistant_team-v0, max_generated_tokens: 32000, learning_rate: 2e-4}

methods:
  grpo:
  rloo:
  rema:
  dr_mamr:
  m_grpo:
  dr_mas:
  gigpo:
  mappo:
  # A branching sampler plays more for each task. Smaller batches bring its number of steps near grpo's.
  joyagents: {per_device_train_batch_size: 120}
  at_grpo: {per_device_train_batch_size: 128}
  c3: {per_device_train_batch_size: 128}
  magrpo: {per_device_train_batch_size: 192}
  # Controls: two that only imitate successes, and grpo itself with other tasks and samples.
  raft:
  sft: {algo: grpo, warm_start_successes_only: true, steps: 0}
  grpo-copy: {algo: grpo, data_seed: 1}
