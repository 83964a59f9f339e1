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
  - Quick start: index.md
  - Concepts: concepts.md
  - Environments:
      - The API, and your own: environments.md
      - math_hier.md
      - doctor_patient.md
      - deep_research.md
      - ecommerce.md
      - toolbench.md
      - assistant_team.md
      - Your own data: data.md
  - Playing and training:
      - policies.md
      - training.md
      - own_model.md
      - scaling.md
      - other_stacks.md
  - Algorithms:
      - Overview: algorithms/index.md
      - algorithms/grpo.md
      - algorithms/rema.md
      - algorithms/dr_mamr.md
      - algorithms/joyagents.md
      - algorithms/mrlx.md
      - algorithms/m_grpo.md
      - algorithms/dr_mas.md
      - algorithms/at_grpo.md
      - algorithms/gigpo.md
      - algorithms/magrpo.md
      - own_algorithm.md
  - Measuring:
      - benchmarks.md
      - audits.md
      - reports.md
      - results.md
      - claims.md
      - speed.md
  - The course:
      - Overview and grading: course/index.md
      - course/a1_team.md
      - course/a2_reward.md
      - course/a3_grpo.md
      - course/a4_length.md
      - course/a5_branching.md
      - course/a6_own.md
  - Project:
      - reference.md
      - contributing.md
