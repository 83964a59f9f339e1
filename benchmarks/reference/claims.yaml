# The cells behind docs/claims.md. Run it from the repository's root, into the folder of `marl bench nano` to share cells.
seeds: 5
model: nano
level: 0
eval_episodes: 300
eval_samples: 4
per_device_train_batch_size: 256

environments:
  # At the budget of `nano`, most methods reach the ceiling on math. This one ends while grpo's validation still rises.
  math-short: &short
    env: math_hier-v0
    max_generated_tokens: 12000
    per_device_train_batch_size: 64
    learning_rate: 1e-4
    eval_steps: 1
    warm_start_recall: 0.25
    methods: [
      grpo, solo, rema, dr_mamr, with-1-over-t, without-1-over-t, no-debias, no-influence, no-restart, threshold-0.8,
      threshold-0.95,
    ]
  math-even:
    <<: *short
    env: benchmarks/reference/even_teacher.py:EvenTeacher
    warm_start_recall: 0
    eval_samples: 0
    eval_strategy: "no"
    methods: [with-1-over-t, without-1-over-t]
  math-half: # one step of joyagents would spend the short budget
    env: math_hier-v0
    max_generated_tokens: 50000
    warm_start_recall: 0.25
    eval_samples: 0
    eval_strategy: "no"
    methods: [top-k, all-nodes, no-memory]
  math:
    env: math_hier-v0
    max_generated_tokens: 100000
    warm_start_recall: 0.25
    methods: [grpo]
  doctor:
    env: doctor_patient-v0
    max_generated_tokens: 40000
    methods: [mrlx, frozen-patient]
  research:
    env: deep_research-v0
    max_generated_tokens: 200000
    per_device_train_batch_size: 128
    methods: [grpo, solo, mrlx, frozen-browser]
  withheld-tool: # the default steps, and on average the default batch
    env: benchmarks/reference/withheld_tool.py:WithheldTool
    steps: 20
    per_device_train_batch_size: 384
    eval_samples: 0
    eval_strategy: "no"
    methods: [withholding]

methods:
  grpo:
  rema:
  dr_mamr:
  solo: {algo: grpo, solo: true, warm_start_recall: 0}
  # ReMA with and without its 1/T, measuring influence but not paying for it
  with-1-over-t: {algo: dr_mamr, debias: false, influence_weight: 0, restart: false}
  without-1-over-t: {algo: dr_mamr, influence_weight: 0, restart: false}
  no-debias: {algo: dr_mamr, debias: false}
  no-influence: {algo: dr_mamr, influence: false}
  no-restart: {algo: dr_mamr, restart: false}
  threshold-0.8: {algo: dr_mamr, similarity_threshold: 0.8}
  threshold-0.95: {algo: dr_mamr, similarity_threshold: 0.95}
  # joyagents with its memory and no length cost, so that each comparison has one difference
  top-k: &joyagents {algo: joyagents, per_device_train_batch_size: 120, efficiency_weight: 0, memory: true}
  all-nodes: {<<: *joyagents, algorithm_kwargs: {top_groups: null}}
  no-memory: {<<: *joyagents, memory: false}
  withholding: {algo: benchmarks/reference/withheld_tool.py:withholding}
  mrlx: {warm_start_recall: 0}
  frozen-patient: {algo: grpo, policy: {patient: frozen}, weights: separate, epsilon_high: 0.28, warm_start_recall: 0}
  frozen-browser: {algo: grpo, policy: {browser: frozen}, weights: separate, epsilon_high: 0.28}
