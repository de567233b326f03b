site_name: Hornwork
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
extra_css: [tables.css]
nav:
  - index.md
  - The library: [layers.md, losses.md, crowds.md, training.md, coming-from.md]
  - The command: [command-line.md, files.md, images.md, fine-tuning.md, identities.md, large-data.md, text.md, tables-and-sounds.md, cheaper-networks.md, serving.md, own-code.md]
  - Hardware: [gpus.md, devices.md, performance.md]
  - Reference: [api/layers.md, api/losses.md, api/metrics.md, api/models.md, api/ops.md, api/runner.md]
  - architecture.md
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false}
            extensions: [scripts/fence_doctests.py]
            filters: ["!^_", "!^(build|call|get_config|from_config|.*_step|compute_.*)$"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false
