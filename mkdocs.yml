site_name: swiftdask
strict: true
use_directory_urls: false # The site then opens from a folder, with no server.
exclude_docs: "*.py"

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
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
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
