# The reference results: grpo and the solo agent on all six environments, and every algorithm on two.
seeds: 3
model: nano
level: 0
eval_episodes: 400
eval_samples: 4

environments:
  # A quarter of these two warm starts shows recalled memory, so that methods with and without it share them.
  math:
    env: math_hier-v0
    max_generated_tokens: 100000
    warm_start_recall: 0.25
    methods: [grpo, rema, dr_mamr, joyagents, m_grpo, dr_mas, at_grpo, gigpo, magrpo, solo]
  toolbench:
    env: toolbench-v0
    max_generated_tokens: 100000
    warm_start_recall: 0.25
    methods: [grpo, rema, dr_mamr, joyagents, m_grpo, dr_mas, at_grpo, gigpo, magrpo, solo]
  doctor:
    env: doctor_patient-v0
    max_generated_tokens: 100000
    methods: [grpo, solo, mrlx, frozen-patient]
  research:
    env: deep_research-v0
    max_generated_tokens: 200000
    methods: [grpo, solo, mrlx, frozen-browser]
  ecommerce:
    env: ecommerce-v0
    max_generated_tokens: 100000
    methods: [grpo, solo]
  team:
    env: assistant_team-v0
    max_generated_tokens: 100000
    methods: [grpo, solo]

methods:
  grpo:
  rema:
  dr_mamr:
  joyagents:
  m_grpo:
  dr_mas:
  at_grpo:
  gigpo:
  magrpo:
  mrlx:
  solo: {algo: grpo, solo: true}
  frozen-patient: {algo: grpo, weights: separate, epsilon_high: 0.28, policy: {patient: frozen}}
  frozen-browser: {algo: grpo, weights: separate, epsilon_high: 0.28, policy: {browser: frozen}}
