# The further cells behind docs/claims.md. Run it from the repository's root, into the folder of `marl bench core`,
# whose settings it repeats and whose warm starts it then shares.
seeds: 10
first_seed: 100
model: nano
level: 0
warm_start_batch_size: 32
per_device_train_batch_size: 256
eval_episodes: 400
eval_steps: 0.2
eval_samples: 0
save_strategy: "no"

environments:
  math:
    <<: &core {env_arg: {variant: core}, warm_start_steps: 200}
    env: math_hier-v0
    max_generated_tokens: 28000
    learning_rate: 1e-4
    methods: [with-1-over-t, without-1-over-t, no-debias, no-influence, no-restart, threshold-0.8, threshold-0.95]
  doctor:
    <<: *core
    env: doctor_patient-v0
    max_generated_tokens: 29000
    learning_rate: 2e-4
    warm_start_steps: 320
    methods: [mrlx, frozen-patient]
  research:
    <<: *core
    env: deep_research-v0
    max_generated_tokens: 56000
    learning_rate: 1.5e-4
    methods: [solo, mrlx, frozen-browser]
  team:
    <<: *core
    env: assistant_team-v0
    max_generated_tokens: 32000
    learning_rate: 2e-4
    methods: [top-1, top-2, memory]
  withheld-tool:
    env: benchmarks/reference/withheld_tool.py:WithheldTool
    warm_start_batch_size: 16
    steps: 10
    eval_episodes: 200
    eval_strategy: "no"
    methods: [withholding]

methods:
  # ReMA with and without its 1/T, measuring influence but not paying for it
  with-1-over-t: {algo: dr_mamr, debias: false, influence_weight: 0, restart: false}
  without-1-over-t: {algo: dr_mamr, influence_weight: 0, restart: false}
  no-debias: {algo: dr_mamr, debias: false}
  no-influence: {algo: dr_mamr, influence: false}
  no-restart: {algo: dr_mamr, restart: false}
  threshold-0.8: {algo: dr_mamr, similarity_threshold: 0.8}
  threshold-0.95: {algo: dr_mamr, similarity_threshold: 0.95}
  # The team's episodes have four nodes, so core's joyagents, with K = 5, trains them all.
  top-1: {algo: joyagents, per_device_train_batch_size: 120, top_groups: 1}
  top-2: {algo: joyagents, per_device_train_batch_size: 120, top_groups: 2}
  memory: {algo: joyagents, per_device_train_batch_size: 120, memory: true}
  solo: {algo: grpo, solo: true}
  mrlx:
  # mrlx without the partner's learning
  frozen-patient: {algo: grpo, policy: {patient: frozen}, weights: separate, epsilon_high: 0.28}
  frozen-browser: {algo: grpo, policy: {browser: frozen}, weights: separate, epsilon_high: 0.28}
  withholding: {algo: benchmarks/reference/withheld_tool.py:withholding}
