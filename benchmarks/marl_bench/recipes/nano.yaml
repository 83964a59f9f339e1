# The reference results: grpo and the solo agent on all six environments, and every applicable algorithm on two.
seeds: 3
model: nano
level: 0
eval_episodes: 300
eval_samples: 4
per_device_train_batch_size: 256

# With warm_start_recall, a quarter of the warm start shows recalled memory, for methods that have one.
environments:
  math:
    env: math_hier-v0
    max_generated_tokens: 100000
    warm_start_recall: 0.25
    methods: [grpo, rema, dr_mamr, joyagents, m_grpo, dr_mas, at_grpo, gigpo, magrpo, rloo, mappo, c3, raft, solo]
  doctor:
    env: doctor_patient-v0
    max_generated_tokens: 40000
    warm_start_recall: 0.25
    methods: [grpo, rema, dr_mamr, joyagents, dr_mas, at_grpo, gigpo, rloo, mappo, c3, raft, mrlx, frozen-patient, solo]
  research:
    env: deep_research-v0
    max_generated_tokens: 200000
    per_device_train_batch_size: 128
    methods: [grpo, mrlx, frozen-browser, solo]
  ecommerce:
    env: ecommerce-v0
    max_generated_tokens: 200000
    per_device_train_batch_size: 128
    methods: [grpo, solo]
  toolbench:
    env: toolbench-v0
    max_generated_tokens: 150000
    per_device_train_batch_size: 128
    warm_start_recall: 0.25
    methods: [grpo, joyagents, m_grpo, magrpo, solo]
  team:
    env: assistant_team-v0
    max_generated_tokens: 120000
    per_device_train_batch_size: 128
    methods: [grpo, solo]

methods:
  grpo:
  rema:
  dr_mamr:
  m_grpo:
  dr_mas:
  gigpo:
  rloo:
  mappo:
  raft:
  # Branching samplers cost more a task, so they take smaller batches.
  joyagents: {per_device_train_batch_size: 120}
  at_grpo: {per_device_train_batch_size: 64}
  c3: {per_device_train_batch_size: 32}
  magrpo: {per_device_train_batch_size: 128}
  solo: {algo: grpo, solo: true, warm_start_recall: 0}
  mrlx: {warm_start_recall: 0}
  # mrlx without the partner's learning
  frozen-patient: {algo: grpo, policy: {patient: frozen}, weights: separate, epsilon_high: 0.28, warm_start_recall: 0}
  frozen-browser: {algo: grpo, policy: {browser: frozen}, weights: separate, epsilon_high: 0.28}
