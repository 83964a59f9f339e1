site_name: marl-envs
site_description: PettingZoo environments and GRPO trainers for teams of language-model agents
# site/index.html works from disk, and no page asks the network for anything.
plugins:
  - search
  - offline
extra:
  generator: false
  polyfills: [theme/iframe-worker.js] # search from disk needs it; this is version 1.0.4 of the iframe-worker package
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to the light theme }
extra_css: [theme/manual.css]
hooks: [docs/theme/formulas.py]
exclude_docs: |
  __pycache__/
  /theme/formulas.py
  /write_reference.py
markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences # for the file names on blocks of data
  - toc:
      permalink: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - index.md
      - concepts.md
  - How to:
      - Evaluate a model: policies.md
      - Train: training.md
      - Use your own data: data.md
      - Use your own model: own_model.md
      - Write an algorithm: own_algorithm.md
      - Probe it: probes.md
      - Benchmark it: benchmarks.md
      - Read the report: reports.md
      - Audit its credit: audits.md
      - Scale up: scaling.md
      - Use other stacks: other_stacks.md
  - Environments:
      - The API, and your own: environments.md
      - math_hier.md
      - doctor_patient.md
      - deep_research.md
      - ecommerce.md
      - toolbench.md
      - assistant_team.md
      - core.md
  - Algorithms:
      - Overview: algorithms/index.md
      - algorithms/grpo.md
      - algorithms/rloo.md
      - algorithms/mappo.md
      - algorithms/c3.md
      - algorithms/raft.md
      - algorithms/rema.md
      - algorithms/dr_mamr.md
      - algorithms/joyagents.md
      - algorithms/mrlx.md
      - algorithms/m_grpo.md
      - algorithms/dr_mas.md
      - algorithms/at_grpo.md
      - algorithms/gigpo.md
      - algorithms/magrpo.md
  - Results:
      - results.md
      - claims.md
      - speed.md
  - Course:
      - Overview and grading: course/index.md
      - course/a1_team.md
      - course/a2_reward.md
      - course/a3_grpo.md
      - course/a4_length.md
      - course/a5_branching.md
      - course/a6_own.md
  - Reference: reference.md
  - Project:
      - contributing.md
