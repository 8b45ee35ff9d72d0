# The manual's site, which Zensical builds from this file.
site_name: reflexion_gym
site_dir: build/site
use_directory_urls: false  # so that the site opens from a folder, without a server

theme:
  font: false  # It would be fetched from Google.
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Start here: [tutorial.md, concepts.md, evaluation.md, learning.md]
  - Guides:
      - own-agent.md
      - programs.md
      - strategies.md
      - memory.md
      - extending.md
      - long-runs.md
      - before-and-after.md
      - report.md
      - tables.md
      - rl.md
  - Envs: [alfworld.md, qa.md, webshop.md, code.md, conversations.md, suites.md]
  - Reference:
      - glossary.md
      - install.md
      - wrapper-reference.md
      - evaluation-reference.md
      - learn-reference.md
      - repositories.md
      - memory-reference.md
      - api.md
      - models.md
      - statistics.md
      - replies.md
      - files.md
      - run-format.md
      - sandbox.md
  - About the project: [results.md, benchmarks.md, architecture.md, contributing.md]
