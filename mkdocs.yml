site_name: swiftdask
strict: true
use_directory_urls: false # The pages then open from a folder. Only the search needs a server.
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - mkdocs-click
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
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            extensions: [docs/reference/grouping.py]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - guide/tutorial.md
      - guide/tables.md
      - guide/time.md
      - guide/costs.md
      - guide/choosing.md
      - guide/reading.md
      - guide/new-data.md
      - guide/large-data.md
  - Reference:
      - reference/commands.md
      - reference/tensors.md
      - reference/estimators.md
      - reference/costs.md
      - reference/analysis.md
      - reference/exchange.md
      - reference/jobs.md
  - In depth:
      - model.md
      - defaults.md
      - costs.md
      - analysis.md
      - formats.md
      - storage.md
      - clusters.md
      - deploy.md
  - Measurements:
      - results.md
      - performance.md
  - architecture.md
